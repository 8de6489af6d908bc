/* This is built alone into lib/beamrig-loopback.so, which `run --ranks` preloads into mpirun. Open MPI
 * listens on every address whatever its settings say, and a network namespace needs rights that many sites
 * withhold. */
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A socket that asks for any address gets that of the loopback interface. */
int bind(int socket, __CONST_SOCKADDR_ARG asked, socklen_t size)
{
    const void *address = asked.__sockaddr__;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
    if (size >= sizeof four && asked.__sockaddr__->sa_family == AF_INET &&
        asked.__sockaddr_in__->sin_addr.s_addr == htonl(INADDR_ANY)) {
        four = *asked.__sockaddr_in__;
        four.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        address = &four;
        size = sizeof four;
    } else if (size >= sizeof six && asked.__sockaddr__->sa_family == AF_INET6 &&
               IN6_IS_ADDR_UNSPECIFIED(&asked.__sockaddr_in6__->sin6_addr)) {
        six = *asked.__sockaddr_in6__;
        six.sin6_addr = in6addr_loopback;
        address = &six;
        size = sizeof six;
    }
    return (int)syscall(SYS_bind, socket, address, size);
}
