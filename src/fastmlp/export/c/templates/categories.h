/* Write `text` to `buffer` without differences of case, spacing, width or Unicode form. Return the
   result, which is empty if it does not fit. */
static inline $_span $_fold_text($_span text, char *buffer)
{
    $_span result = {buffer, buffer};
    size_t length = 0;
    while (text.start < text.end) {
        const char *bytes = text.start;
        const uint32_t c = $_pop_character(&text);
        const long index = c < 0x80 ? -1 : $_find_key($_characters, @_CHARACTER_COUNT, c);
        size_t count = (size_t)(text.start - bytes);
        if ($_is_space(c)) {
            bytes = " ";
            count = length && buffer[length - 1] != ' ';
        } else if (index >= 0) {
            bytes = $_folded_characters[index];
            count = strlen(bytes);
        }
        if (length + count > @_MAX_FOLDED_LENGTH) return result;
        for (; count; count--) buffer[length++] = (char)$_lower_byte(*bytes++);
    }
    result.end = buffer + length;
    return result;
}

/* The keys of all columns are in one table. Each column and form has its own seed. */
static inline uint64_t $_seed_hash(long category, int form)
{
    return $_extend_hash(0xcbf29ce484222325ull, (uint64_t)(@_FORM_COUNT * category + form));
}

static inline long $_find_level(uint64_t key)
{
    return $_find_key($_level_keys, @_LEVEL_KEY_COUNT, key);
}

/* Return a level's code. Try its exact spelling, its folded form, then the missing markers. */
static inline long $_find_code(long category, $_span text)
{
    long index = $_find_level($_hash_bytes($_seed_hash(category, @_EXACT), text));
    if (index < 0) {
        char buffer[@_MAX_FOLDED_LENGTH];
        const $_span stripped = $_strip_white_space(text), folded = $_fold_text(stripped, buffer);
        uint64_t key = $_seed_hash(category, @_NUMERIC);
        double value;
        if (!$_parse_number(folded, &value, &key))
            key = $_hash_bytes($_seed_hash(category, @_FOLDED), folded);
        index = $_find_level(key);
        if (index < 0 && $_find_level($_hash_bytes($_seed_hash(0, @_MARKER), stripped)) >= 0)
            return $_category_fields[category].missing_code;
    }
    return index < 0 ? @_RARE_CODE : $_level_codes[index];
}

/* Return the value of the first match of [0-9]{1,15}(\.[0-9]{1,15})?, or NAN. */
static inline double $_find_first_number($_span text)
{
    double value = NAN;
    uint64_t hash = 0;
    while (text.start < text.end && !$_is_digit(*text.start)) text.start++;
    const char *p = text.start; /* The text ends in a null character. */
    for (int count = 0; count < 15 && $_is_digit(*p); count++) p++;
    if (*p == '.') p++;
    for (int count = 0; count < 15 && $_is_digit(*p) && p[-1 - count] == '.'; count++) p++;
    text.end = p;
    $_parse_number(text, &value, &hash);
    return value;
}

/* Return a category's text. It is empty for NULL, and for white space alone. */
static inline $_span $_get_text(const $_row *row, long category)
{
    const char *start;
    memcpy(&start, (const char *)row + $_category_fields[category].offset, sizeof start);
    if (!start) start = "";
    const $_span text = {start, start + strlen(start)}, stripped = $_strip_white_space(text);
    return stripped.start == stripped.end ? stripped : text;
}

static inline void $_read_categories(const $_row *row, double *features)
{
    for (long category = 0; category < @_CATEGORY_FIELD_COUNT; category++) {
        const $_category_field *field = &$_category_fields[category];
        const $_span text = $_get_text(row, category);
        features[field->feature] = (double)$_find_code(category, text);
        if (field->has_number) features[field->feature + 1] = $_find_first_number(text);
    }
}
