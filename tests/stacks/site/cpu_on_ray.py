"""vLLM schedules only accelerators on Ray. On this platform a CPU worker takes a notional GPU."""

from vllm.platforms.cpu import CpuPlatform


class CpuOnRay(CpuPlatform):
    ray_device_key = "GPU"
