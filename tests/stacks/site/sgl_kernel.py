"""SGLang imports its kernels even where it uses torch's, and PyPI has them only for GPUs."""


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args, **kwargs):
        raise NotImplementedError(f"sgl_kernel.{name} is not installed")

    return missing
