"""Fetches configs with Hugging Face's own client, which reads `HF_ENDPOINT` as it is imported."""

import json
import sys

from huggingface_hub import errors, hf_hub_download

for options in json.load(sys.stdin):
    try:
        print(hf_hub_download(filename="config.json", **options))
    except errors.HfHubHTTPError as error:
        print(type(error).__name__)
