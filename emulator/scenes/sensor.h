/* The sensor reads a scene out: charge, read noise, common mode, bad pixels, range switching and the ADC. */
#pragma once

#include "common/detector/constants.h"
#include "emulator/scenes/scene.h"

struct sensor;

/* `detector`, `constants` and `workers` must outlive the sensor. */
enum status sensor_create(const struct detector *detector, const struct constants *constants,
                          double photon_kev, struct workers *workers, struct sensor **sensor,
                          struct error *error);

/* `words` get the scene's last shot as (panels, rows, cols). `photons`, unless it is NULL or the scene dark,
 * gets those that each pixel drew. */
void sensor_expose(struct sensor *sensor, const struct scene *scene, const void *scene_state, uint64_t seed,
                   uint64_t frame, uint16_t *words, uint8_t *photons);

void sensor_destroy(struct sensor *sensor);
