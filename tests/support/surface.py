"""The public surface, as the tests of the manual and of the surface itself see it."""

import inspect

import colmajor


def public_callables(package=colmajor, prefix=""):
    """Every public function and class, under names such as "hdf5.read"."""
    found = {}
    for name in package.__all__:
        value = getattr(package, name)
        if inspect.ismodule(value):
            found |= public_callables(value, f"{prefix}{name}.")
        else:
            found[prefix + name] = value
    return found


def signature(value):
    """The signature as one writes it, without annotations."""
    parameters = inspect.signature(value).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return str(bare).replace("'", '"').replace("Ellipsis", "...")
