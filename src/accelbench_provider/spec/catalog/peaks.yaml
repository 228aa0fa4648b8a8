# Dense peaks of one device in TFLOP/s, by the whole name that it reports. Chips whose peaks are not
# confirmed, such as the A10G and the RTX PRO 6000, are left out, and so get no MFU.
#
# Sources:
#   Lightning       Lightning-AI/pytorch-lightning, src/lightning/fabric/utilities/throughput.py
#   ml-engineering  stas00/ml-engineering, compute/accelerator/README.md
#   dgxc            NVIDIA/dgxc-benchmarking, README.md, for the 16-bit dtypes
#   torchtitan      pytorch/torchtitan
#   Google          Cloud TPU's documentation of each generation. The names are those in JAX
peaks:
  Tesla T4: {float32: 8.1, float16: 65, source: Lightning}
  Tesla V100-SXM2-16GB: {float32: 15.7, float16: 125, source: Lightning}
  Tesla V100-SXM2-32GB: {float32: 15.7, float16: 125, source: Lightning}
  NVIDIA L4: {float32: 30.3, tfloat32: 60, bfloat16: 121, float16: 121, source: Lightning}
  NVIDIA L40S: {float32: 91.6, tfloat32: 183, bfloat16: 362, float16: 362, source: ml-engineering}
  NVIDIA A100-SXM4-40GB:
    {float32: 19.5, tfloat32: 156, bfloat16: 312, float16: 312, source: Lightning}
  NVIDIA A100-SXM4-80GB:
    {float32: 19.5, tfloat32: 156, bfloat16: 312, float16: 312, source: Lightning}
  NVIDIA A100-PCIE-40GB:
    {float32: 19.5, tfloat32: 156, bfloat16: 312, float16: 312, source: Lightning}
  NVIDIA A100 80GB PCIe:
    {float32: 19.5, tfloat32: 156, bfloat16: 312, float16: 312, source: Lightning}
  NVIDIA H100 PCIe:
    {float32: 51, tfloat32: 378, bfloat16: 756, float16: 756, source: ml-engineering}
  NVIDIA H100 80GB HBM3:
    {float32: 67, tfloat32: 495, bfloat16: 989, float16: 989, source: ml-engineering}
  NVIDIA H200: {float32: 67, tfloat32: 495, bfloat16: 989, float16: 989, source: ml-engineering}
  NVIDIA H100 NVL: {bfloat16: 835, source: torchtitan}
  NVIDIA B200:
    {float32: 80, tfloat32: 1125, bfloat16: 2250, float16: 2250, source: dgxc and ml-engineering}
  NVIDIA B300 SXM6 AC:
    {float32: 80, tfloat32: 1125, bfloat16: 2250, float16: 2250, source: dgxc and ml-engineering}
  NVIDIA GB200:
    {float32: 80, tfloat32: 1250, bfloat16: 2450, float16: 2450, source: dgxc and ml-engineering}
  NVIDIA GB300:
    {float32: 80, tfloat32: 1250, bfloat16: 2450, float16: 2450, source: dgxc and ml-engineering}
  # The two cores of a v4 or v5p chip are one device.
  TPU v4: {bfloat16: 275, source: Google}
  TPU v5 lite: {bfloat16: 197, source: Google}
  TPU v5e: {bfloat16: 197, source: Google}
  TPU v5: {bfloat16: 459, source: Google}
  TPU v5p: {bfloat16: 459, source: Google}
  TPU v6 lite: {bfloat16: 918, source: Google}
  TPU v6e: {bfloat16: 918, source: Google}
  # Each of this chip's two cores is a device, with half of its 2307.
  TPU7x: {bfloat16: 1153.5, source: Google}
