#include "common/base/version.h"

#include "build_version.h"

const char beamrig_version[] = BUILD_VERSION;
const char beamrig_commit[] = BUILD_COMMIT;
