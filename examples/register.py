"""Registers two images by gradient descent on a flow, under bf16 autocast.

The pixels pass through bf16, and the flow stays in fp32: a bf16 coordinate could be pixels off.
"""

import torch
from torch import Tensor

import gridwarp_kernels as gk

SIZE = (128, 192)


def smooth_noise(channels: int, cell: int, device: str) -> Tensor:
    coarse = torch.randn(1, channels, SIZE[0] // cell, SIZE[1] // cell, device=device)
    return gk.resize(coarse, SIZE, mode="bicubic")


def register(fixed: Tensor, moving: Tensor) -> Tensor:
    """The flow, N×H×W×2, for which `warp(moving, flow)` resembles `fixed`."""
    # One vector for each 8×8 pixels. The kernel interpolates it, so no dense flow is optimised.
    flow = fixed.new_zeros(len(fixed), SIZE[0] // 8, SIZE[1] // 8, 2, requires_grad=True)
    # Blurred copies first, whose gradients see further.
    for shrink in (8, 4, 1):
        target, source = (gk.resize(gk.resize(x, scale=1 / shrink), SIZE) for x in (fixed, moving))
        optimiser = torch.optim.Adam([flow], lr=0.03 * shrink)
        for _ in range(50):
            with torch.autocast(fixed.device.type, torch.bfloat16):
                warped, valid = gk.warp(
                    source, flow, flow_resize="keep", padding="border", mask=True
                )
            mismatch = ((warped.float() - target).square() * valid[:, None]).mean()
            roughness = sum(flow.diff(dim=dim).square().mean() for dim in (1, 2))
            optimiser.zero_grad()
            (mismatch + 0.01 * roughness).backward()
            optimiser.step()
    return gk.resize(flow.detach().movedim(-1, 1), SIZE).movedim(1, -1)


def main() -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    moving = smooth_noise(3, 16, device) + 0.5 * smooth_noise(3, 4, device)
    truth = 2.5 * smooth_noise(2, 64, device).movedim(1, -1)
    fixed = gk.warp(moving, truth, mode="bicubic", padding="border")

    before, after = (v.norm(dim=-1).mean() for v in (truth, register(fixed, moving) - truth))
    print(f"Mean error of the flow: {before:.2f} px before, {after:.2f} px after.")


if __name__ == "__main__":
    main()
