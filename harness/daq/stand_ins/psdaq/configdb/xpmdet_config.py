"""For the types without a configuration: fakecam, jungfrauemu and epixuhremu. The served card needs none."""

# The XPM's number is in bits 23 to 16, and its port in the lowest byte. The programs refuse 0.
LINK_ADDRESS = 0xFF000001


def xpmdet_init(device: str, lane_mask: int, time_base: str, verbosity: int) -> None:
    pass


def xpmdet_connectionInfo(alloc: str) -> dict[str, int]:
    return {"paddr": LINK_ADDRESS}


def xpmdet_connect(group: int, length: int) -> None:
    pass


def xpmdet_unconfig() -> None:
    pass


def xpmdet_connectionShutdown() -> None:
    pass
