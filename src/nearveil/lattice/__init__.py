"""The one cryptographic primitive of nearveil: a private matrix-vector product.

The broker holds an int8 matrix M and the client a vector v. The client learns M v, and the broker
learns nothing. `query` is the client's half and needs only NumPy; `matrix` is the broker's half.
docs/protocol.md explains the scheme and its terms. These modules are easy to misuse, so
applications should use `nearveil.Client` and `nearveil.Broker`.
"""
