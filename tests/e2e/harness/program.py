# SPDX-License-Identifier: MIT
"""Runs a daemon's own XDP program on a frame with any first buffer, and reads its memory."""

import collections
import ctypes
import mmap
import os
import struct

XDP_ACTIONS = ["aborted", "drop", "pass", "tx", "redirect"]
PAUSE_OFFSET, SAMPLE_BURST_OFFSET, AUDIT_OFFSET = 8, 56, 72  # in struct hg_globals

Outcome = collections.namedtuple("Outcome", "action frame first_bytes duration_ns")

_libbpf = ctypes.CDLL("libbpf.so.1", use_errno=True)


class _Options(ctypes.Structure):
    """struct bpf_test_run_opts, as far as it is needed."""
    _fields_ = [("sz", ctypes.c_size_t), ("data_in", ctypes.c_char_p),
                ("data_out", ctypes.c_void_p), ("data_size_in", ctypes.c_uint32),
                ("data_size_out", ctypes.c_uint32), ("ctx_in", ctypes.c_char_p),
                ("ctx_out", ctypes.c_void_p), ("ctx_size_in", ctypes.c_uint32),
                ("ctx_size_out", ctypes.c_uint32), ("retval", ctypes.c_uint32),
                ("repeat", ctypes.c_int), ("duration", ctypes.c_uint32)]


class Program:
    def __init__(self, lab, link):
        self._fd = _libbpf.bpf_prog_get_fd_by_id(link.xdp()["id"])
        assert self._fd >= 0, os.strerror(ctypes.get_errno())
        lab.callback(os.close, self._fd)
        self._edge, self.interface_index = link.edge, 0  # 0 stands for no interface
        self._out = ctypes.create_string_buffer(65536)

    def run(self, frame, first_bytes, repeat=1):
        """Raises OSError before Linux 6.18, unless `first_bytes` is the whole frame."""
        context = struct.pack("6I", 0, first_bytes, 0, self.interface_index, 0, 0)
        context_out = ctypes.create_string_buffer(len(context))
        options = _Options(ctypes.sizeof(_Options), frame, ctypes.addressof(self._out), len(frame),
                           len(self._out), context, ctypes.addressof(context_out), len(context),
                           len(context), 0, repeat)
        if self._edge.call(_libbpf.bpf_prog_test_run_opts, self._fd, ctypes.byref(options)):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        start, end = struct.unpack_from("2I", context_out)
        return Outcome(XDP_ACTIONS[options.retval],
                       ctypes.string_at(self._out, options.data_size_out), end - start,
                       options.duration)


def pinned_words(headgate, name):
    """All of a pinned array that can be mapped, as 64-bit words."""
    fd = _libbpf.bpf_obj_get(bytes(next(headgate.pin_dir.glob(f"*/{name}"))))
    try:
        with open(f"/proc/self/fdinfo/{fd}") as info:
            sizes = dict(line.split()[:2] for line in info)
        with mmap.mmap(fd, int(sizes["value_size:"]) * int(sizes["max_entries:"]),
                       prot=mmap.PROT_READ) as memory:
            return memoryview(memory.read()).cast("Q")
    finally:
        os.close(fd)


def shared_word(headgate, offset):
    return pinned_words(headgate, "shared")[offset // 8]
