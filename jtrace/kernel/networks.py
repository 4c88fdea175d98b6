"""Network namespaces, and the byte counters of the interfaces that lead out of one."""

import errno
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from jtrace.kernel.syscalls import checked, libc

_CLONE_NEWNET = 0x40000000
_SO_NETNS_COOKIE = 71
_RTMGRP_LINK = 1
_RTM_NEWLINK, _RTM_GETLINK = 16, 18
_NLM_F_MULTI = 2
_NLM_F_DUMP_REQUEST = 0x301
_IFF_UP = 1
_LOOPBACK_INDEX = 1
_HEADER = struct.Struct("IHH8x")
_LINK_INDEX = struct.Struct("20xi")
_LIST_LINKS = _HEADER.pack(32, _RTM_GETLINK, _NLM_F_DUMP_REQUEST).ljust(32, b"\0")
_RECEIVE_BYTES = 65_536
_MAX_LINKS = 1024

Links = tuple[bytes, ...]
"""The kernel's message on each interface but loopback."""


def _socket_in(namespace_fd: int) -> socket.socket:
    home_fd = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    try:
        checked(libc.setns(namespace_fd, _CLONE_NEWNET))
        try:
            return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
        finally:
            checked(libc.setns(home_fd, _CLONE_NEWNET))
    finally:
        os.close(home_fd)


class LinkSocket:
    """Keeps a namespace alive while it is open. It is readable once an interface has changed.

    It only fetches bytes, so that a brief container is not gone while pyroute2 is imported.
    """

    def __init__(self, path: str, network: int) -> None:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            if os.fstat(fd).st_ino != network:
                raise ProcessLookupError(errno.ESRCH, "it leads to another namespace by now")
            self._socket = _socket_in(fd)
        finally:
            os.close(fd)
        self._socket.bind((0, _RTMGRP_LINK))
        self.cookie = self._socket.getsockopt(socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8)
        """Names the namespace. Unlike its inode number, it is never reused."""

    def fileno(self) -> int:
        return self._socket.fileno()

    def _waiting_messages(self) -> Iterator[tuple[int, int, bytes]]:
        while True:
            try:
                data = self._socket.recv(_RECEIVE_BYTES, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno != errno.ENOBUFS:  # news was dropped, which a listing makes up for
                    raise
                continue
            at = 0
            while at < len(data):
                size, kind, flags = _HEADER.unpack_from(data, at)
                yield kind, flags, data[at : at + size]
                at += (size + 3) & ~3

    def links(self) -> Links:
        for _ in self._waiting_messages():
            pass
        self._socket.send(_LIST_LINKS)
        links: list[bytes] = []
        for kind, flags, message in self._waiting_messages():
            if not flags & _NLM_F_MULTI:
                continue
            if kind != _RTM_NEWLINK:
                break
            if _LINK_INDEX.unpack_from(message)[0] != _LOOPBACK_INDEX and len(links) < _MAX_LINKS:
                links.append(message)
        return tuple(links)

    def close(self) -> None:
        self._socket.close()


def named_networks() -> dict[int, str]:
    """Those of `ip netns`: their paths, by inode number."""
    named = {}
    with suppress(OSError), os.scandir("/run/netns") as entries:
        for entry in entries:
            with suppress(OSError):
                named[entry.stat(follow_symlinks=False).st_ino] = entry.path
    return named


class Role(IntEnum):
    """Only the interfaces with the first role that a namespace has count, or bytes count twice."""

    UPLINK = 0
    BRIDGE_PORT = 1  # beside an uplink, it leads to a nested container
    TUNNEL = 2  # all that a rootless container has; beside the others, a VPN


class Interface(NamedTuple):
    role: Role
    rx_bytes: int
    tx_bytes: int
    may_have_history: bool
    """Whether, if it is new here, its bytes so far may be from another namespace."""


def outward_interfaces(links: Links) -> dict[int, Interface]:
    """By index. A bridge or a VLAN over one of these is not among them."""
    if not links:
        return {}
    from pyroute2.netlink.rtnl.ifinfmsg import ifinfmsg

    interfaces = {}
    for message in links:
        link = ifinfmsg(message)
        link.decode()
        kind = link.get_nested("IFLA_LINKINFO", "IFLA_INFO_KIND")
        if kind is None or link.get_attr("IFLA_LINK_NETNSID") is not None:
            is_port = link.get_nested("IFLA_LINKINFO", "IFLA_INFO_SLAVE_KIND") == "bridge"
            role = Role.BRIDGE_PORT if is_port else Role.UPLINK
        elif kind in ("tun", "wireguard"):
            role = Role.TUNNEL
        else:
            continue
        if counters := link.get_attr("IFLA_STATS64"):
            may_have_history = kind is None or not link["flags"] & _IFF_UP
            interfaces[link["index"]] = Interface(
                role, counters["rx_bytes"], counters["tx_bytes"], may_have_history
            )
    return interfaces
