# The built-in models. Weights and inputs are random, and nothing is downloaded.
#
# `image` is the side of a square input, `tokens` the length of a sequence. Dropout is switched off
# in all of them, so that a training step can be compared with eager's. Changing a recipe changes
# its records' definition_hash.

mlp: {library: torch, batch_size: 64, features: 512, widths: [1024, 1024, 10]}

alexnet: {library: torchvision, batch_size: 32, builder: alexnet, image: 224}
convnext_tiny: {library: torchvision, batch_size: 16, builder: convnext_tiny, image: 224, options: {stochastic_depth_prob: 0.0}}
densenet121: {library: torchvision, batch_size: 16, builder: densenet121, image: 224}
mobilenet_v2: {library: torchvision, batch_size: 32, builder: mobilenet_v2, image: 224}
mobilenet_v3_large: {library: torchvision, batch_size: 32, builder: mobilenet_v3_large, image: 224}
resnet18: {library: torchvision, batch_size: 32, builder: resnet18, image: 224}
resnet50: {library: torchvision, batch_size: 32, builder: resnet50, image: 224}
resnext50_32x4d: {library: torchvision, batch_size: 16, builder: resnext50_32x4d, image: 224}
shufflenet_v2_x1_0: {library: torchvision, batch_size: 32, builder: shufflenet_v2_x1_0, image: 224}
squeezenet1_1: {library: torchvision, batch_size: 32, builder: squeezenet1_1, image: 224}
vgg16: {library: torchvision, batch_size: 16, builder: vgg16, image: 224}

efficientnet_b0: {library: timm, batch_size: 32, builder: efficientnet_b0, image: 224}
mixer_b16: {library: timm, batch_size: 16, builder: mixer_b16_224, image: 224}
regnety_008: {library: timm, batch_size: 32, builder: regnety_008, image: 224}
swin_tiny: {library: timm, batch_size: 16, builder: swin_tiny_patch4_window7_224, image: 224, options: {drop_path_rate: 0.0}}
vit_base: {library: timm, batch_size: 16, builder: vit_base_patch16_224, image: 224}
vit_tiny: {library: timm, batch_size: 32, builder: vit_tiny_patch16_224, image: 224}

albert_base:
  library: transformers
  batch_size: 8
  builder: AlbertForMaskedLM
  tokens: 128
  options: {hidden_size: 768, num_attention_heads: 12, intermediate_size: 3072}
bert_base: {library: transformers, batch_size: 8, builder: BertForMaskedLM, tokens: 128}
bert_tiny:
  library: transformers
  batch_size: 8
  builder: BertForMaskedLM
  tokens: 128
  options: {hidden_size: 128, num_hidden_layers: 2, num_attention_heads: 2, intermediate_size: 512}
distilbert: {library: transformers, batch_size: 8, builder: DistilBertForMaskedLM, tokens: 128}
gpt2: {library: transformers, batch_size: 4, builder: GPT2LMHeadModel, tokens: 256}
llama_small:
  library: transformers
  batch_size: 4
  builder: LlamaForCausalLM
  tokens: 256
  options: {hidden_size: 512, num_hidden_layers: 8, num_attention_heads: 8, num_key_value_heads: 4, intermediate_size: 1376}
t5_small: {library: transformers, batch_size: 8, builder: T5ForConditionalGeneration, tokens: 128}
