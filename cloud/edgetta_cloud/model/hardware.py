"""Choosing where, and at what precision, the server computes."""

from dataclasses import dataclass

import torch

from edgetta_shared.errors import EdgettaError


@dataclass(frozen=True)
class Hardware:
    device: str = "cpu"
    bfloat16: bool = False

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> Hardware:
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if device == "cuda" and not torch.cuda.is_available():
            raise EdgettaError("torch finds no CUDA device; use --device cpu")
        if precision != "auto":
            return cls(device, precision == "bf16")
        if device == "cuda":
            return cls(device, torch.cuda.is_bf16_supported(including_emulation=False))
        capabilities = torch.cpu.get_capabilities()
        return cls(device, any(map(capabilities.get, ("avx512_bf16", "amx_bf16"))))

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.bfloat16)

    def __str__(self) -> str:
        return f"{self.device}, {'bfloat16' if self.bfloat16 else 'float32'}"
