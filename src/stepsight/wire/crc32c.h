/* CRC32C (Castagnoli), by the CPU's own instruction where there is one. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GNUC__)
#include <nmmintrin.h>
#define CRC_TARGET __attribute__((target("sse4.2")))
#define CRC_SUPPORTED __builtin_cpu_supports("sse4.2")
#define CRC_WORD _mm_crc32_u64
#define CRC_BYTE _mm_crc32_u8
#elif defined(__aarch64__) && defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
#define CRC_TARGET
#define CRC_SUPPORTED 1
#define CRC_WORD __crc32cd
#define CRC_BYTE __crc32cb
#endif

/* crc_tables[k][b] is the CRC of byte b followed by k zero bytes. */
static uint32_t crc_tables[8][256];

static void crc32c_prepare(void) {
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

#ifdef CRC_WORD
CRC_TARGET static uint32_t crc32c_native(const unsigned char *data, size_t size) {
    uint64_t crc = 0xFFFFFFFFu, word;
    for (; size >= 8; size -= 8, data += 8) {
        memcpy(&word, data, 8);
        crc = CRC_WORD(crc, word);
    }
    while (size--) crc = CRC_BYTE((uint32_t)crc, *data++);
    return ~(uint32_t)crc;
}
#endif

static inline uint32_t crc32c(const unsigned char *data, size_t size) {
#ifdef CRC_WORD
    if (CRC_SUPPORTED) return crc32c_native(data, size);
#endif
    return crc32c_portable(data, size);
}
