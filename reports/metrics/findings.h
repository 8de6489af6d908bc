/* These put the objects `metrics` and `fidelity` of result.json into words. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* Calls `note` with a sentence for each gate that keeps the science from passing, failed ones first. Where no
 * gate applies, it is called once with a NULL `name`. */
void findings_list(const json_t *metrics, const json_t *fidelity,
                   void (*note)(void *context, const char *name, const char *sentence), void *context);

/* Prints the summary's lines "fidelity": what was measured, and how many gates had each verdict. */
void findings_print(const json_t *metrics, const json_t *fidelity, FILE *to);

/* Prints the line "science": the verdict, and what decided it. Both objects are NULL where nothing was
 * measured. */
void findings_print_verdict(const json_t *metrics, const json_t *fidelity, FILE *to);

/* These print parts of a line: the same without its label, and the names of the first few gates that have
 * this verdict. */
void findings_print_science(const json_t *metrics, const json_t *fidelity, FILE *to);
void findings_print_gates(const json_t *metrics, const char *verdict, FILE *to);
