"""What Transformers makes of pixels and texts. It runs in an environment of its own, which has PyTorch.

Its arguments are a checkpoint's folder and a `.npz` file, whose inputs it replaces with the outputs.
"""

import sys

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

folder, file = sys.argv[1:]
given, model = dict(np.load(file)), AutoModel.from_pretrained(folder)
pixels = torch.from_numpy(given["scaled_pixels"]).permute(0, 3, 1, 2)
with torch.inference_mode():
    if model.config.model_type == "dinov2":
        model.embeddings.position_embeddings = torch.nn.Parameter(torch.from_numpy(given["positions"]))
        tokens = model(pixel_values=pixels).last_hidden_state
        np.savez(file, pictures=torch.cat([tokens[:, 0], tokens.mean(dim=1)], dim=1).numpy())
    else:
        if "ids" not in given:
            tokenizer, texts = AutoTokenizer.from_pretrained(folder), given["texts"].tolist()
            given["ids"] = tokenizer(texts, padding="max_length", truncation=True, max_length=64)["input_ids"]
        found = model(input_ids=torch.tensor(given["ids"]), pixel_values=pixels)
        outputs = {
            "pictures": found.image_embeds,
            "texts": found.text_embeds,
            "logits": found.logits_per_image,
        }
        np.savez(file, **{name: each.numpy() for name, each in outputs.items()})
