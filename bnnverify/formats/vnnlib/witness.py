"""A satisfying assignment, in the form that goes with a property's version."""

from bnnverify.formats.vnnlib.properties import Property


def assignment_text(prop: Property, inputs: list[str], outputs: list[str]) -> str:
    """For 2.0 the standard's command-line format, and for 1.0 VNN-COMP's list of pairs. No newline ends it."""
    declared = prop.declarations
    if declared.version == 1:
        pairs = (f"({declared.name(variable)} {value})" for variable, value in enumerate([*inputs, *outputs]))
        return "(" + "\n ".join(pairs) + ")"
    values, lines = [*inputs, *outputs], []
    for network in range(len(declared.networks)):
        for which in (network, len(declared.networks) + network):
            tensor, start = declared.tensors[which], declared.starts[which]
            lines.append(f"{tensor.name} {tensor.type} [{','.join(map(str, tensor.shape))}]")
            lines += values[start : start + tensor.size]
    return "\n".join(lines)
