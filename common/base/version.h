#pragma once

extern const char beamrig_version[];
extern const char beamrig_commit[];
