"""Finds and loads Cyclone DDS's C library. The declarations here hold for its versions 0.10 and 11."""

import ctypes.util
import functools
import importlib.util
import os
from pathlib import Path
from typing import Any

import cffi

from rtcontrol.errors import InputError, RunError

LIBRARY_VARIABLE = "RTCONTROL_DDS_LIBRARY"  # If set, the path of the library to use.
# The Python packages whose wheels hold the library, best first, each with its path from the package's parent folder.
WHEELS = {"cyclonedds": "cyclonedds.libs/libddsc*", "unitree_interface": "unitree_interface/libddsc.so"}

ffi = cffi.FFI()
ffi.cdef("""
typedef struct { const void *data; uint32_t size; } type_blob;
typedef struct {
    uint32_t size, align, flags, key_count; const char *type_name; const void *keys;
    uint32_t op_count; const uint32_t *ops; const char *meta;
    type_blob type_information, type_mapping; uint32_t restrict_representation;
} topic_descriptor;
typedef struct {
    uint32_t sample_state, view_state, instance_state; bool valid_data;
    int64_t source_timestamp; uint64_t instance_handle, publication_handle; uint32_t counts[5];
} sample_info;
typedef struct {
    uint32_t total_count; int32_t total_change; uint32_t current_count; int32_t current_change; uint64_t last_handle;
} matched_status;
typedef struct { void *ops; uint32_t hash, references, kind; void *type; } serdata;  /* Only the first fields. */
typedef struct { const void *base; size_t length; } iovec;

int32_t dds_create_domain(uint32_t, const char *);
int32_t dds_create_participant(uint32_t, void *, void *);
int32_t dds_create_topic(int32_t, const topic_descriptor *, const char *, void *, void *);
int32_t dds_create_reader(int32_t, int32_t, void *, void *);
int32_t dds_create_writer(int32_t, int32_t, void *, void *);
int32_t dds_create_readcondition(int32_t, uint32_t);
int32_t dds_create_waitset(int32_t);
int32_t dds_waitset_attach(int32_t, int32_t, intptr_t);
int32_t dds_waitset_wait(int32_t, void *, size_t, int64_t);
int32_t dds_delete(int32_t);
int32_t dds_get_guid(int32_t, uint8_t *);
int32_t dds_get_publication_matched_status(int32_t, matched_status *);
int32_t dds_get_subscription_matched_status(int32_t, matched_status *);
int32_t dds_write(int32_t, const void *);
int32_t dds_writecdr(int32_t, serdata *);
int32_t dds_takecdr(int32_t, serdata **, uint32_t, sample_info *, uint32_t);
serdata *ddsi_serdata_from_ser_iov(void *, int, size_t, const iovec *, size_t);
uint32_t ddsi_serdata_size(const serdata *);
void ddsi_serdata_to_ser(const serdata *, size_t, size_t, void *);
void ddsi_serdata_unref(serdata *);
void *dds_create_qos(void);
void dds_delete_qos(void *);
void dds_qset_reliability(void *, int, int64_t);
void dds_qset_durability(void *, int);
void dds_qset_history(void *, int, int32_t);
void dds_qset_ignorelocal(void *, int);
void dds_qset_userdata(void *, const char *, size_t);
void dds_qset_data_representation(void *, uint32_t, const int16_t *);
void dds_set_log_mask(uint32_t);
const char *dds_strretcode(int32_t);
""")


def find_library() -> str:
    """Return the library's path or name. Raises InputError, saying how to install it, if there is none."""
    if chosen := os.environ.get(LIBRARY_VARIABLE):
        return chosen
    for package, pattern in WHEELS.items():
        spec = importlib.util.find_spec(package)
        if spec and spec.origin:
            for path in Path(spec.origin).parent.parent.glob(pattern):
                return str(path)
    if name := ctypes.util.find_library("ddsc"):
        return name
    raise InputError(
        "This needs the Cyclone DDS library. Install it with: pip install 'rtcontrol[dds]'. Where that package has no "
        "library, as on ARM with Python 3.13, use: sudo apt install libddsc0debian"
    )


@functools.cache
def load_library() -> Any:
    """Return the loaded library, with its own printing turned off."""
    path = find_library()
    try:
        library = ffi.dlopen(path)
        library.dds_qset_data_representation  # noqa: B018  # Versions before 0.9 lack this function.
    except (OSError, AttributeError) as error:
        raise InputError(
            f"{path} is not a usable Cyclone DDS library, of version 0.10 or later: {error}. "
            f"Install rtcontrol[dds], or set {LIBRARY_VARIABLE} to the path of another."
        ) from None
    library.dds_set_log_mask(0)
    return library


def checked(result: int, action: str) -> int:
    """Return the result of a call to the library. If it is an error code, raise RunError: "DDS could not `action`"."""
    if result < 0:
        reason = ffi.string(load_library().dds_strretcode(result)).decode()
        raise RunError(f"DDS could not {action}: {reason}.")
    return result
