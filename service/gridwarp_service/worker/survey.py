"""Prints a `hub.devices.Survey` as JSON. It runs apart, so that the hub needs no torch."""

import json
from typing import Any

from gridwarp_service.worker import driver


def survey() -> dict[str, Any]:
    try:
        library = driver.find_driver()
    except (OSError, AttributeError) as error:
        # This spares a host with no driver the seconds that importing torch takes.
        reason = f"No NVIDIA driver was found ({error})."
        return {"no_gpu_reason": reason, "has_gpus": driver.has_device_files()}
    # Only torch knows whether its own build can use the driver and the visible cards.
    from gridwarp_service.worker.causes import cause_of
    from gridwarp_service.worker.gpu import Gpu

    try:
        cards = [Gpu(f"cuda:{index}").describe() for index in range(Gpu.count())]
    except Exception as error:
        return {"driver": library, "no_gpu_reason": cause_of(error), "has_gpus": True}
    return {"driver": library, "cards": cards, "has_gpus": True}


if __name__ == "__main__":
    print(json.dumps(survey()))
