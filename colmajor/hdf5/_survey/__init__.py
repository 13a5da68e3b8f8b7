"""What an HDF5 file holds and where: the parts behind `cm.inspect` and `cm.locate`."""

__all__: list[str] = []
