#!/usr/bin/env python3
"""Trains a small CNN on Fashion-MNIST with and without compressed activations, and compares the results.

It needs PyTorch and the purlin wheel, and takes a GPU if there is one. FOLDER holds t10k-images-idx3-ubyte.gz and
t10k-labels-idx1-ubyte.gz, as /usr/share/datasets/fashion-mnist does with Debian's dataset-fashion-mnist. Of those
10,000 images, 8,000 train the network and the others test it. Each seed gives both runs the same start and batches.

Fashion-MNIST is by Zalando Research, under the MIT licence: https://github.com/zalandoresearch/fashion-mnist
"""

import argparse
import gzip
import statistics
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import Tensor, nn

import purlin.torch

IMAGES, TRAINING_IMAGES, SIDE, BATCH = 10_000, 8_000, 28, 128


def read_idx(path: Path, *shape: int) -> Tensor:
    data = gzip.decompress(path.read_bytes())
    header = bytes([0, 0, 8, len(shape)]) + b"".join(size.to_bytes(4, "big") for size in shape)
    if not data.startswith(header) or len(data) != len(header) + torch.Size(shape).numel():
        raise ValueError(f"{path} must be an IDX file of bytes with the shape {shape}")
    return torch.frombuffer(bytearray(data[len(header) :]), dtype=torch.uint8).view(shape)


def network() -> nn.Module:
    def block(channels: int, filters: int) -> list[nn.Module]:
        return [nn.Conv2d(channels, filters, 3, padding=1, bias=False), nn.BatchNorm2d(filters), nn.ReLU(inplace=True)]

    body = [*block(1, 32), *block(32, 32), nn.MaxPool2d(2), *block(32, 64), *block(64, 64), nn.MaxPool2d(2)]
    return nn.Sequential(*body, *block(64, 128), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))


def backward(model: nn.Module, images: Tensor, labels: Tensor, compress: bool) -> None:
    model.zero_grad()
    with purlin.torch.compress_activations() if compress else nullcontext():
        logits = model(images)
    nn.functional.cross_entropy(logits, labels).backward()


def gradient_error(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    """Of the compressed gradient against the exact one, in relative L2, on one batch."""

    def gradient(compress: bool) -> Tensor:
        backward(model, images[:BATCH], labels[:BATCH], compress)
        return torch.cat([weight.grad.flatten() for weight in model.parameters()])

    exact = gradient(False)
    return float((gradient(True) - exact).norm() / exact.norm())


def train(images: Tensor, labels: Tensor, seed: int, steps: int, compress: bool) -> tuple[float, float, float]:
    """The accuracy on the test images, and the gradient's error before and after training."""
    torch.manual_seed(seed)
    model = network().to(images.device)
    batches = torch.randint(TRAINING_IMAGES, (steps, BATCH)).to(images.device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    first_error = gradient_error(model, images, labels)
    for batch in batches:
        backward(model, images[batch], labels[batch], compress)
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        guesses = torch.cat([model.eval()(part).argmax(1) for part in images[TRAINING_IMAGES:].split(BATCH)])
    accuracy = float((guesses == labels[TRAINING_IMAGES:]).float().mean())
    return accuracy, first_error, gradient_error(model.train(), images, labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--steps", type=int, default=600, help=f"of {BATCH} images each (default: %(default)s)")
    parser.add_argument("--seeds", type=int, default=3, help="how many runs of each kind (default: %(default)s)")
    arguments = parser.parse_args()
    for name, count in (("steps", arguments.steps), ("seeds", arguments.seeds)):
        if count < 1:
            parser.error(f"--{name} is {count}, but must be at least 1")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        pixels = read_idx(arguments.folder / "t10k-images-idx3-ubyte.gz", IMAGES, SIDE, SIDE)
        labels = read_idx(arguments.folder / "t10k-labels-idx1-ubyte.gz", IMAGES).to(device).long()
    except (OSError, EOFError, ValueError) as error:
        parser.error(str(error))
    images = pixels.to(device).unsqueeze(1) / 127.5 - 1
    torch.backends.cudnn.allow_tf32 = False
    # cuDNN's atomic sums would move the accuracy of one seed as far as another seed does.
    torch.backends.cudnn.deterministic = True

    print(f"{arguments.steps} steps on {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}")
    for name, compress in (("exact", False), ("compressed", True)):
        accuracies = []
        for seed in range(arguments.seeds):
            accuracy, first, last = train(images, labels, seed, arguments.steps, compress)
            accuracies.append(accuracy)
            errors = f"compression changes the gradient by {first:.1%} at the start and {last:.1%} at the end"
            print(f"{name:10} seed {seed}: accuracy {accuracy:.2%}; {errors}", flush=True)
        print(f"{name:10} mean {statistics.mean(accuracies):.2%}, from {min(accuracies):.2%} to {max(accuracies):.2%}")


if __name__ == "__main__":
    main()
