/* A bash script that needs nothing but bash: a table of words, and a function that looks into it. */
#include <string.h>

#include "common/cli/help.h"
#include "common/detector/detector.h"

/* Bash cuts "--codec=lc" into three words. Where no word fits, it offers file names. */
static const char look_up[] =
    "    )\n"
    "    local word=${COMP_WORDS[COMP_CWORD]} flag=${COMP_WORDS[COMP_CWORD - 1]} command=$program at=1 i\n"
    "    while ((at < COMP_CWORD)) && [[ ${words[$command ${COMP_WORDS[at]}]+known} ]]; do\n"
    "        command+=\" ${COMP_WORDS[at++]}\"\n"
    "    done\n"
    "    COMPREPLY=()\n"
    "    for ((i = at; i < COMP_CWORD; i++)); do\n"
    "        [[ ${COMP_WORDS[i]} != -- ]] || return 0\n"
    "    done\n"
    "    [[ $word != = ]] || word=\n"
    "    [[ $flag != = ]] || flag=${COMP_WORDS[COMP_CWORD - 2]}\n"
    "    if [[ $flag == --* && ${words[$flag]+known} ]]; then\n"
    "        mapfile -t COMPREPLY < <(compgen -W \"${words[$flag]}\" -- \"${word##*,}\")\n"
    "        [[ $word != *,* ]] || COMPREPLY=(\"${COMPREPLY[@]/#/${word%,*},}\")\n"
    "    elif [[ $word == -* ]]; then\n"
    "        mapfile -t COMPREPLY < <(compgen -W \"--help ${words[$command -]}\" -- \"$word\")\n"
    "    elif ((at == COMP_CWORD)); then\n"
    "        mapfile -t COMPREPLY < <(compgen -W \"${words[$command]}\" -- \"$word\")\n"
    "    fi\n"
    "}\n";

/* The choices of a first word, which a usage writes as "dump|stat FILE" or "list | show NAME". */
static void print_first_words(const char *usage)
{
    for (const char *at = usage; at; at = strchr(at, '|')) {
        at += strspn(at, "| ");
        int length = (int)strspn(at, "abcdefghijklmnopqrstuvwxyz");
        if (length)
            printf(" %.*s", length, at);
    }
}

static void print_values(const struct option_entry *entry)
{
    struct built_in_detectors detectors;
    struct error unused;
    const char *names[CHOICES_MAX], *const *choices = names;
    option_choices(entry, names);
    if (!strcmp(entry->name, "detector") && !detector_list_built_ins(&detectors, &unused))
        choices = detectors.names;
    printf("        [--%s]='", entry->name);
    for (size_t i = 0; choices[i]; i++)
        printf(" %s", choices[i]);
    puts("'");
}

static void print_command(const struct program *program, const struct command *command)
{
    const char *name = program->commands[1] ? command->name : "", *space = name[0] ? " " : "";
    printf("        ['%s%s%s']='", program->name, space, name);
    print_first_words(command->usage);
    printf("'\n        ['%s%s%s -']='", program->name, space, name);
    struct option_entry offered[OPTIONS_MAX];
    command_offers(command, offered);
    for (const struct option_entry *entry = offered; entry->name; entry++)
        printf(" --%s", entry->name);
    puts("'");
    for (const struct option_entry *entry = offered; entry->name; entry++)
        if (entry->is_own && entry->kind != OPTION_FLAG)
            print_values(entry);
}

void program_print_bash_completion(const struct program *program)
{
    printf("_%s() {\n    local program=%s\n    local -A words=(\n", program->name, program->name);
    if (program->commands[1]) {
        printf("        ['%s -']=--version\n        [%s]='", program->name, program->name);
        for (const struct command *const *command = program->commands; *command; command++)
            printf(" %s", (*command)->name);
        puts("'");
    }
    for (const struct command *const *command = program->commands; *command; command++) {
        print_command(program, *command);
        for (const struct command *const *part = (*command)->parts; part && *part; part++)
            print_command(program, *part);
    }
    for (const struct option_entry *entry = option_table; entry->name; entry++)
        if (entry->kind != OPTION_FLAG)
            print_values(entry);
    printf("%scomplete -o default -F _%s %s\n", look_up, program->name, program->name);
}
