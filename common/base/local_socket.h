/* A local socket joins two processes of one user. Its name is abstract, so nothing outlives them, and it has
 * no permissions, so each end must ask whose the other is. */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "common/base/error.h"

enum {
    LOCAL_SOCKET_LONGEST_NAME = 64
};

/* Makes a socket of this type, and the address that `name` has for this user. */
enum status local_socket_open(const char *name, int type, struct sockaddr_un *address, int *descriptor,
                              struct error *error);

enum status local_socket_check_user(int peer, struct error *error);
