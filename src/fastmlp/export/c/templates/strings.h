/* The bytes from `start` up to `end`, in UTF-8. */
typedef struct { const char *start, *end; } $_span;

/* Return the index of `key` among increasing `keys`, or -1. */
static inline long $_find_key(const uint64_t *keys, long count, uint64_t key)
{
    long index = 0;
    for (; count > 1; count -= count / 2) index += keys[index + count / 2] <= key ? count / 2 : 0;
    return keys[index] == key ? index : -1;
}

static inline int $_is_digit(char byte) { return byte >= '0' && byte <= '9'; }

static inline unsigned char $_lower_byte(char byte)
{
    return (unsigned char)(byte >= 'A' && byte <= 'Z' ? byte + 32 : byte);
}

static inline int $_is_space(uint32_t c)
{
    if (c < 0x80) return (c >= 9 && c <= 13) || (c >= 28 && c <= 32);
    return c == 0x85 || c == 0xa0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200a) || c == 0x2028
        || c == 0x2029 || c == 0x202f || c == 0x205f || c == 0x3000;
}

/* Remove the first character of `text` and return its code point, or U+FFFD if it is invalid. */
static inline uint32_t $_pop_character($_span *text)
{
    const unsigned char lead = (unsigned char)*text->start++;
    if (lead < 0xc0) return lead < 0x80 ? lead : 0xfffdu;
    int count = lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3;
    uint32_t c = lead & (0x3fu >> count);
    for (; count && text->start < text->end && (*text->start & 0xc0) == 0x80; count--)
        c = c << 6 | (uint32_t)(*text->start++ & 0x3f);
    return count ? 0xfffdu : c;
}

/* Return `text` without its leading and trailing white space, of any script. */
static inline $_span $_strip_white_space($_span text)
{
    $_span result = {text.end, text.end};
    while (text.start < text.end) {
        const char *start = text.start;
        if ($_is_space($_pop_character(&text))) continue;
        if (start < result.start) result.start = start;
        result.end = text.start;
    }
    return result;
}

/* One step of the FNV-1a hash. */
static inline uint64_t $_extend_hash(uint64_t hash, uint64_t value)
{
    return (hash ^ value) * 0x100000001b3ull;
}

static inline uint64_t $_hash_bytes(uint64_t hash, $_span text)
{
    while (text.start < text.end) hash = $_extend_hash(hash, (unsigned char)*text.start++);
    return hash;
}

/* Return whether `text` is a decimal number. If so, set `value`, and extend `hash` by what all
   spellings share: the significant digits, the exponent and the sign. Unlike strtod, it does not
   depend on the locale. */
static inline int $_parse_number($_span text, double *value, uint64_t *hash)
{
    const char *p = text.start, *end = text.end;
    const int is_negative = p < end && *p == '-';
    long digit_count = 0, fraction_count = 0, zero_count = 0, exponent = 0;
    double mantissa = 0;
    char mark = 0;
    for (p += is_negative || (p < end && *p == '+'); p < end; p++) {
        if (!mark && (*p == '.' || *p == ',')) {
            mark = *p;
            continue;
        }
        if (!$_is_digit(*p)) break;
        digit_count++;
        fraction_count += mark != 0;
        if (*p == '0') {
            zero_count += mantissa > 0;
            continue;
        }
        for (; zero_count; zero_count--, mantissa *= 10) *hash = $_extend_hash(*hash, 0);
        mantissa = 10 * mantissa + (*p - '0');
        *hash = $_extend_hash(*hash, (uint64_t)(*p - '0'));
    }
    /* A comma before three digits could separate thousands. */
    if (mark == ',' && (!fraction_count || fraction_count == digit_count || fraction_count == 3))
        return 0;
    if (mark != ',' && end - p > 1 && $_lower_byte(*p) == 'e') {
        const int sign = *++p == '-' ? -1 : 1;
        p += *p == '-' || *p == '+';
        if (p == end || end - p > 2) return 0;
        while (p < end && $_is_digit(*p)) exponent = 10 * exponent + sign * (*p++ - '0');
    }
    if (!digit_count || p < end) return 0;
    exponent += zero_count - fraction_count;
    const double power = pow(10, fabs((double)exponent));
    *value = (is_negative ? -1 : 1) * (exponent < 0 ? mantissa / power : mantissa * power);
    if (mantissa > 0) *hash = $_extend_hash(*hash, (uint64_t)(2 * exponent + is_negative));
    return 1;
}
