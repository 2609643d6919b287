"""The `detops` command.

It is a package of its own because `import detops` loads TensorFlow, and `--help` must not wait for
that. Each command is a module with a docstring, `add_arguments(parser)` and `run(args)`. Inside
`run` it imports `detops`, and any module here that does. A `check(args)`, if it has one, refuses
mistakes before TensorFlow loads.
"""
