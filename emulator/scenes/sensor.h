/* The detector's response to a scene: charge, read noise, common mode, bad pixels, range switching, the ADC.
 */
#pragma once

#include "common/detector/constants.h"
#include "emulator/scenes/scene.h"

struct sensor;

/* `detector`, `constants` and `workers` must outlive the sensor. */
enum status sensor_create(const struct detector *detector, const struct constants *constants,
                          double photon_kev, struct workers *workers, struct sensor **sensor,
                          struct error *error);

/* Fills (panels, rows, cols) raw words with the scene's last shot, and `photons`, unless it is NULL or the
 * scene dark, with those that each pixel drew. */
void sensor_expose(struct sensor *sensor, const struct scene *scene, const void *scene_state, uint64_t seed,
                   uint64_t frame, uint16_t *words, uint8_t *photons);

void sensor_destroy(struct sensor *sensor);
