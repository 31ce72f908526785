"""The script that a user would write instead: DINOv2 in PyTorch, and scikit-learn on its features.

It has an environment of its own, and prints the test accuracy. Its arguments are the photos and the weights.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel

SIDE, BATCH = 154, 32
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def pixels(file: Path) -> np.ndarray:
    picture = ImageOps.fit(Image.open(file).convert("RGB"), (SIDE, SIDE))
    return ((np.asarray(picture, np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)


@torch.inference_mode()
def main(photos: str, weights: str) -> None:
    files, model, features = sorted(Path(photos).glob("*/*.jpg")), AutoModel.from_pretrained(weights), []
    for start in range(0, len(files), BATCH):
        batch = torch.from_numpy(np.stack([pixels(file) for file in files[start : start + BATCH]]))
        tokens = model(pixel_values=batch).last_hidden_state
        features.append(torch.cat([tokens[:, 0], tokens.mean(dim=1)], dim=1).numpy())
    labels = [file.parent.name for file in files]
    train, test, train_labels, test_labels = train_test_split(
        np.concatenate(features), labels, test_size=0.15, stratify=labels, random_state=0
    )
    head = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000))
    print(head.fit(train, train_labels).score(test, test_labels))


if __name__ == "__main__":
    main(*sys.argv[1:])
