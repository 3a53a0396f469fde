"""The stack file: one zip of a manifest, array forms and pickles. See specs/format.md.

`save` and `load` assemble the rest. Each other module writes and reads one part of the format.
"""

from stacklite.storage.names import pickled_part

__all__ = ["pickled_part"]
