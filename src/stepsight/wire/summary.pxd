# Extracts the tag, plugin and type of a Summary.Value (tensorflow/core/framework/summary.proto, tensor.proto). Only
# scalars are decoded here. Other values stay in the file until they are requested.

from libc.math cimport INFINITY, NAN, ldexp
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint64_t

from stepsight.wire.cursor cimport (
    DONE, FIXED32, FOUND, SIZED, VARINT, Cursor, as_double, as_float, cursor_over, next_field, next_varint,
)

# The field that holds the value.
cdef enum:
    SIMPLE_VALUE = 2
    IMAGE = 4
    HISTOGRAM = 5
    AUDIO = 6
    TENSOR = 8

cdef struct Span:
    Py_ssize_t start
    Py_ssize_t end

cdef struct Value:
    int form
    Span tag
    Span plugin
    Span display_name
    Span description
    bint is_number
    double number
    # The number's offset, if it is a float32. Otherwise -1.
    Py_ssize_t float_at
    int64_t strings


cdef inline Span span_of(Cursor* field) noexcept nogil:
    cdef Span found
    found.start = field.start
    found.end = field.at
    return found


cdef inline double half_to_double(uint64_t bits) noexcept nogil:
    cdef int exponent = bits >> 10 & 0x1F
    cdef int fraction = bits & 0x3FF
    cdef double size
    if exponent == 0x1F:
        size = NAN if fraction else INFINITY
    elif exponent == 0:
        size = ldexp(fraction, -24)
    else:
        size = ldexp(fraction + 0x400, exponent - 25)
    return -size if bits & 0x8000 else size


cdef inline int decode_number(uint64_t dtype, uint64_t bits, double* number) noexcept nogil:
    """Returns the width of the type in bytes, or 0 if it is no real number."""
    if dtype == 1:
        number[0] = as_float(bits)
        return 4
    if dtype == 2:
        number[0] = as_double(bits)
        return 8
    if dtype == 3 or dtype == 22:  # int32, uint32
        number[0] = <double><int32_t>bits if dtype == 3 else <double>bits
        return 4
    if dtype == 9 or dtype == 23:  # int64, uint64
        number[0] = <double><int64_t>bits if dtype == 9 else <double>bits
        return 8
    if dtype == 5 or dtype == 17:  # int16, uint16
        number[0] = <double><int16_t>bits if dtype == 5 else <double>bits
        return 2
    if dtype == 14 or dtype == 19:  # bfloat16, float16
        number[0] = as_float(bits << 16) if dtype == 14 else half_to_double(bits)
        return 2
    if dtype == 4 or dtype == 6 or dtype == 10:  # uint8, int8, bool
        number[0] = <double><int8_t>bits if dtype == 6 else <double>bits
        return 1
    return 0


cdef inline int read_tensor(const unsigned char[::1] data, Span tensor, Value* value) except -9 nogil:
    cdef Cursor field = cursor_over(tensor.start, tensor.end), packed
    cdef uint64_t dtype = 0, bits = 0
    cdef Py_ssize_t numbers = 0, raw_size = 0, raw_at = -1, index
    cdef int status, width
    while True:
        status = next_field(data, &field)
        if status != FOUND:
            break
        if field.number == 1 and field.kind == VARINT:
            dtype = field.value
        elif field.number == 8:
            value.strings += 1
        elif field.number in (4, 5, 6) and field.kind == SIZED:  # raw content; packed floats; packed doubles
            if field.at > field.start:
                numbers += 1
                raw_size = field.at - field.start
                raw_at = field.start
                bits = 0
                for index in range(min(raw_size, 8)):
                    bits |= <uint64_t>data[field.start + index] << (8 * index)
        elif field.number in (5, 6, 7, 10, 11, 13, 16, 17):
            if field.kind != SIZED:
                numbers += 1
                bits = field.value
            elif field.at > field.start:
                packed = cursor_over(field.start, field.at)
                numbers += 1 if next_varint(data, &packed) == FOUND and packed.at == packed.end else 2
                bits = packed.value
    width = decode_number(dtype, bits, &value.number)
    # An empty list stands for zeros.
    value.is_number = width > 0 and numbers <= 1 and (raw_size == 0 or raw_size == width)
    value.float_at = raw_at if value.is_number and dtype == 1 else -1
    return status


cdef inline int read_metadata(const unsigned char[::1] data, Span metadata, Value* value) except -9 nogil:
    cdef Cursor field = cursor_over(metadata.start, metadata.end), inner
    cdef int status
    while True:
        status = next_field(data, &field)
        if status != FOUND:
            return status
        if field.kind != SIZED:
            continue
        if field.number == 1:
            inner = cursor_over(field.start, field.at)
            while next_field(data, &inner) == FOUND:
                if inner.number == 1 and inner.kind == SIZED:
                    value.plugin = span_of(&inner)
        elif field.number == 2:
            value.display_name = span_of(&field)
        elif field.number == 3:
            value.description = span_of(&field)


cdef inline Value empty_value() noexcept nogil:
    cdef Value value
    value.tag.start = value.tag.end = 0
    value.plugin = value.display_name = value.description = value.tag
    value.form = TENSOR
    value.is_number = False
    value.number = value.strings = 0
    value.float_at = -1
    return value


cdef inline int read_value(const unsigned char[::1] data, Span whole, Value* value) except -9 nogil:
    """Returns DONE, or the cursor's reason for giving up."""
    cdef Cursor field = cursor_over(whole.start, whole.end)
    cdef int status = DONE
    value[0] = empty_value()
    while status == DONE:
        status = next_field(data, &field)
        if status != FOUND:
            return status
        status = DONE
        if field.number == SIMPLE_VALUE and field.kind == FIXED32:
            value.form = SIMPLE_VALUE
            value.is_number = True
            value.number = as_float(field.value)
            value.float_at = field.at - 4
        elif field.kind != SIZED:
            continue
        elif field.number == 1 or (field.number == 7 and value.tag.end == 0):  # early TensorFlow gave a node name
            value.tag = span_of(&field)
        elif field.number == TENSOR:
            status = read_tensor(data, span_of(&field), value)
        elif field.number == 9:
            status = read_metadata(data, span_of(&field), value)
        elif field.number in (IMAGE, HISTOGRAM, AUDIO):
            value.form = field.number
    return status
