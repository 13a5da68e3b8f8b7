from ._interface import Array as Array, Contents as Contents, Field as Field, register as register
