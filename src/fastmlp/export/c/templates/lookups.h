static inline uint64_t $_combine_keys(uint64_t first, uint64_t second)
{
    return (first * @_KEY_MULTIPLIER + second) % @_KEY_MODULUS;
}

static inline uint32_t $_mix_block(uint32_t block)
{
    block *= 0xcc9e2d51u;
    return (block << 15 | block >> 17) * 0x1b873593u;
}

/* Return the 32-bit MurmurHash3 of `text`, with its ASCII letters in lower case. */
static inline uint32_t $_hash_text($_span text)
{
    uint32_t hash = 0, block = 0, length = 0;
    while (text.start < text.end) {
        block |= (uint32_t)$_lower_byte(*text.start++) << 8 * (length % 4);
        if (++length % 4) continue;
        hash ^= $_mix_block(block);
        hash = (hash << 13 | hash >> 19) * 5 + 0xe6546b64u;
        block = 0;
    }
    hash ^= $_mix_block(block) ^ length;
    hash = (hash ^ hash >> 16) * 0x85ebca6bu;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35u;
    return hash ^ hash >> 16;
}

static inline $_span $_strip_bytes($_span text, const char *bytes)
{
    while (text.start < text.end && strchr(bytes, *text.start)) text.start++;
    while (text.start < text.end && strchr(bytes, text.end[-1])) text.end--;
    return text;
}

/* Return the key of a category's level: from its code, or if it is rare, its value or its text. */
static inline uint64_t $_hash_level(const $_row *row, long category, const double *features)
{
    const int64_t modulus = @_KEY_MODULUS;
    int64_t key = -(int64_t)features[$_category_fields[category].feature];
    if (key == -@_RARE_CODE) {
        const $_span text = $_get_text(row, category);
        uint64_t hash = 0;
        double value = 0;
        const int is_number = text.end - text.start <= @_MAX_NUMERIC_TEXT_LENGTH
            && !strchr(text.start, ',')
            && $_parse_number($_strip_bytes(text, " \t\n\v\f\r"), &value, &hash)
            && fabs(value) < @_MAX_NUMERIC_LEVEL;
        key = is_number ? (int64_t)rint(value * @_NUMERIC_LEVEL_SCALE)
                        : (int64_t)$_hash_text($_strip_bytes(text, " "));
    }
    return $_combine_keys((uint64_t)(key % modulus + modulus), 0);
}

/* An unknown key adds 0. */
static inline void $_add_values(const $_lookup *lookup, uint64_t key, double *sums)
{
    const long index = $_find_key(lookup->keys, lookup->key_count, key);
    for (long j = 0; index >= 0 && j < lookup->width; j++)
        sums[j] += lookup->values[index * lookup->width + j];
}

/* Return 0 for a separator, 1 for a token of one character, 2 for a letter and 3 for a digit. */
static inline int $_classify_character(const $_lookup *lookup, uint32_t c)
{
    if (lookup->splits_characters) return c != '\n';
    if (((c | 32) >= 'a' && (c | 32) <= 'z') || (c >= 0xc0 && c <= 0x1fff)) return 2;
    if (c >= '0' && c <= '9') return 3;
    return c == '!' || c == '?' || (c >= 0x3040 && c <= 0xd7af) || (c >= 0x1f300 && c <= 0x1faff);
}

/* Sum the values of the n-grams of `text` between two end marks, over sqrt(its token count). */
static inline void $_sum_ngram_values(const $_lookup *lookup, $_span text, double *sums)
{
    const char *end_mark = @_END_MARK;
    $_span parts[3] = {{end_mark, end_mark + 1}, {text.start, text.end}, {end_mark, end_mark + 1}};
    uint64_t keys[@_MAX_NGRAM_LENGTH + 1] = {0}; /* keys[n] is that of the last n tokens. */
    long token_count = 0;
    for ($_span *part = parts; part < parts + 3; part++) {
        while (part->start < part->end) {
            const char *start = part->start;
            const int kind = $_classify_character(lookup, $_pop_character(part));
            if (!kind) continue;
            for ($_span rest = *part; kind > 1 && rest.start < rest.end; *part = rest)
                if ($_classify_character(lookup, $_pop_character(&rest)) != kind) break;
            const $_span token = {start, part->start};
            const uint64_t key = $_hash_text(token);
            token_count++;
            for (long n = lookup->max_length; n > 0; n--) {
                keys[n] = $_combine_keys(keys[n - 1], key);
                if (n >= lookup->min_length && n <= token_count)
                    $_add_values(lookup, keys[n], sums);
            }
        }
    }
    for (long j = 0; token_count && j < lookup->width; j++) sums[j] /= sqrt((double)token_count);
}

static inline void $_evaluate_lookups(const $_row *row, double *features)
{
    for (const $_lookup *lookup = $_lookups; lookup < $_lookups + @_LOOKUP_COUNT; lookup++) {
        double *sums = features + lookup->feature;
        for (long j = 0; j < lookup->width; j++) sums[j] = 0;
        if (lookup->max_length) {
            $_sum_ngram_values(lookup, $_strip_bytes($_get_text(row, lookup->first), " "), sums);
        } else {
            uint64_t key = $_hash_level(row, lookup->first, features);
            if (lookup->second >= 0)
                key = $_combine_keys(key, $_hash_level(row, lookup->second, features));
            $_add_values(lookup, key, sums);
        }
    }
}
