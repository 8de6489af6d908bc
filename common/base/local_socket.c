#include "common/base/local_socket.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum status local_socket_open(const char *name, int type, struct sockaddr_un *address, int *descriptor,
                              struct error *error)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "beamrig-%u-%s", (unsigned)getuid(), name);
    *descriptor = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    return *descriptor < 0 ? FAIL(error, STATUS_HOST, "%s: socket: %s", name, strerror(errno)) : STATUS_OK;
}

enum status local_socket_check_user(int peer, struct error *error)
{
    struct ucred credentials;
    socklen_t size = sizeof credentials;
    if (getsockopt(peer, SOL_SOCKET, SO_PEERCRED, &credentials, &size))
        return FAIL(error, STATUS_HOST, "cannot learn who is at the other end: %s", strerror(errno));
    if (credentials.uid != geteuid())
        return FAIL(error, STATUS_HOST, "the other end belongs to user %u", (unsigned)credentials.uid);
    return STATUS_OK;
}
