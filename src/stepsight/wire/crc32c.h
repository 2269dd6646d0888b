/* CRC32C (Castagnoli), by the CPU's own instruction where there is one. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GNUC__)
/* Assembly, since the intrinsics need a target attribute that would keep them from being inlined. */
#define CRC_SUPPORTED __builtin_cpu_supports("sse4.2")
#define CRC_8(crc, word) __asm__ volatile("crc32q %1, %0" : "+r"(crc) : "r"(word))
#elif defined(__AARCH64EL__) && defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
#define CRC_SUPPORTED 1
#define CRC_8(crc, word) crc = __crc32cd((uint32_t)crc, word)
#endif

static inline uint32_t word_at(const unsigned char *four) {
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    uint32_t word;
    memcpy(&word, four, 4);
    return word;
#else
    return four[0] | (uint32_t)four[1] << 8 | (uint32_t)four[2] << 16 | (uint32_t)four[3] << 24;
#endif
}

/* crc_tables[k][b] is the CRC of byte b followed by k zero bytes. */
static uint32_t crc_tables[8][256];
/* crc_before_zeros[k] is the state that k zero bytes turn into the usual first one. */
static uint32_t crc_before_zeros[8];

static void crc32c_prepare(void) {
    uint32_t state = 0xFFFFFFFFu;
    for (int bit = 0; bit < 64; bit++) {
        if (bit % 8 == 0) crc_before_zeros[bit / 8] = state;
        state = state >> 31 ? (state ^ 0x82F63B78u) << 1 | 1 : state << 1;
    }
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 64; bit++) {
            crc = (crc >> 1) ^ (crc & 1 ? 0x82F63B78u : 0);
            if (bit % 8 == 7) crc_tables[bit / 8][byte] = crc;
        }
    }
}

static uint32_t crc32c_portable(const unsigned char *data, size_t size) {
    uint32_t crc = 0xFFFFFFFFu;
    for (; size >= 8; size -= 8, data += 8) {
        uint32_t next = 0;
        for (int i = 0; i < 8; i++) next ^= crc_tables[7 - i][data[i] ^ (i < 4 ? (crc >> 8 * i) & 0xFF : 0)];
        crc = next;
    }
    while (size--) crc = crc_tables[0][(crc ^ *data++) & 0xFF] ^ (crc >> 8);
    return ~crc;
}

static inline uint32_t crc32c(const unsigned char *data, size_t size) {
#ifdef CRC_SUPPORTED
    if (CRC_SUPPORTED && size >= 8) {
        /* The odd bytes come first, padded in front with zeros. A loop over them would be mispredicted too often. */
        size_t padding = -size % 8;
        uint64_t crc = crc_before_zeros[padding], word;
        memcpy(&word, data, 8);
        CRC_8(crc, word << 8 * padding);
        for (size_t at = 8 - padding; at < size; at += 8) {
            memcpy(&word, data + at, 8);
            CRC_8(crc, word);
        }
        return ~(uint32_t)crc;
    }
#endif
    return crc32c_portable(data, size);
}
