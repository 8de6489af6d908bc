/* Options that a sweep takes as lists, which are kept as the text "a,b,c". */
#include <ctype.h>
#include <string.h>

#include "common/base/text.h"
#include "common/cli/option_table.h"

static char *trimmed(char *text)
{
    size_t length = strlen(text);
    while (length && (isspace((unsigned char)text[length - 1]) || text[length - 1] == ']'))
        text[--length] = '\0';
    return text + strspn(text, "[ \t");
}

enum status option_list_append(struct options *options, const struct option_entry *entry, const char *text,
                               struct error *error)
{
    char copy[PATH_MAX], *list = options->scenario.lists[entry->list];
    TRY(text_format(copy, sizeof copy, error, "%s", text));
    for (char *rest = copy; rest;) {
        const char *item = trimmed(strsep(&rest, ","));
        size_t used = strlen(list);
        if (!*item)
            return FAIL(error, STATUS_BAD_INPUT, "'%s' has an empty item; write a list as a,b,c", text);
        TRY(option_parse(options, entry, item, error));
        TRY(text_format(list + used, PATH_MAX - used, error, "%s%s", used ? "," : "", item));
    }
    return STATUS_OK;
}

bool scenario_take_from_list(struct scenario *scenario, enum option_list list, size_t index)
{
    const struct option_entry *entry = option_table;
    char copy[PATH_MAX], *rest = copy;
    struct error checked_before;
    if (!scenario->lists[list][0])
        return index == 0;
    while (entry->list != list)
        entry++;
    memcpy(copy, scenario->lists[list], sizeof copy);
    for (size_t i = 0; i < index; i++)
        strsep(&rest, ",");
    scenario->lists[list][0] = '\0';
    return rest && !option_parse(scenario, entry, strsep(&rest, ","), &checked_before);
}
