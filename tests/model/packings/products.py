"""A matrix times a fixed vector: far smaller than the matrix, and changed by any one of its weights."""

import torch

PRODUCTS_FILE = "products.safetensors"


def product_of(matrix):
    return (matrix.double() @ (2 + torch.arange(matrix.shape[1], dtype=torch.float64).sin())).float()
