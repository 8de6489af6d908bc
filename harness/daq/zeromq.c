#include "harness/daq/zeromq.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/util.h"

#define LIBRARY "libzmq.so.5"

/* These are platform 0's. */
enum {
    PULL_PORT = 29980,
    PUBLISH_PORT = 29990,
};

enum {
    ADDRESSES_TRIED = 16,
    PULL_WAIT_MS = 10,
};

/* These numbers and the calls below are the library's stable interface, as its zmq.h declares them. */
enum {
    ZMQ_PULL = 7,
    ZMQ_XPUB = 9,
    ZMQ_LINGER = 17,
    ZMQ_RCVTIMEO = 27,
    ZMQ_XPUB_VERBOSE = 40,
    ZMQ_DONTWAIT = 1,
    ZMQ_SNDMORE = 2,
};

static struct {
    void *(*ctx_new)(void);
    int (*ctx_term)(void *context);
    void *(*socket)(void *context, int type);
    int (*close)(void *socket);
    int (*setsockopt)(void *socket, int option, const void *value, size_t size);
    int (*bind)(void *socket, const char *address);
    int (*send)(void *socket, const void *bytes, size_t size, int flags);
    int (*recv)(void *socket, void *bytes, size_t size, int flags);
    const char *(*strerror)(int number);
} zmq;

#define FIND(call) (zmq.call = dlsym(library, "zmq_" #call))

enum status zeromq_load(struct error *error)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (library && FIND(ctx_new) && FIND(ctx_term) && FIND(socket) && FIND(close) && FIND(setsockopt) &&
        FIND(bind) && FIND(send) && FIND(recv) && FIND(strerror))
        return STATUS_OK;
    return FAIL(error, STATUS_HOST,
                "run control needs ZeroMQ (package libzmq5 or zeromq, or its folder in LD_LIBRARY_PATH): %s",
                dlerror());
}

static bool set_option(void *socket, int option, int value)
{
    return !zmq.setsockopt(socket, option, &value, sizeof value);
}

static bool open_socket(struct zeromq *sockets, int type, int port, void **socket)
{
    char address[64];
    snprintf(address, sizeof address, "tcp://%s:%d", sockets->host, port);
    return (*socket = zmq.socket(sockets->context, type)) && set_option(*socket, ZMQ_LINGER, 0) &&
           (type == ZMQ_XPUB ? set_option(*socket, ZMQ_XPUB_VERBOSE, 1)
                             : set_option(*socket, ZMQ_RCVTIMEO, PULL_WAIT_MS)) &&
           !zmq.bind(*socket, address);
}

static void close_sockets(struct zeromq *sockets)
{
    if (sockets->publisher)
        zmq.close(sockets->publisher);
    if (sockets->puller)
        zmq.close(sockets->puller);
    sockets->publisher = sockets->puller = NULL;
}

enum status zeromq_open(struct zeromq *sockets, struct error *error)
{
    TRY(zeromq_load(error));
    int problem = (sockets->context = zmq.ctx_new()) ? EADDRINUSE : errno;
    /* A process ID has 22 bits. Only containers that share a network can have the same one. */
    for (unsigned tried = 0; tried < ADDRESSES_TRIED && problem == EADDRINUSE; tried++) {
        unsigned number = (unsigned)getpid() + tried;
        snprintf(sockets->host, sizeof sockets->host, "127.%u.%u.%u", 64 + (number >> 16 & 63),
                 number >> 8 & 255, number & 255);
        if (open_socket(sockets, ZMQ_PULL, PULL_PORT, &sockets->puller) &&
            open_socket(sockets, ZMQ_XPUB, PUBLISH_PORT, &sockets->publisher))
            return STATUS_OK;
        problem = errno;
        close_sockets(sockets);
    }
    return FAIL(error, STATUS_HOST, "run control cannot listen on ports %d and %d of %s: %s%s", PULL_PORT,
                PUBLISH_PORT, sockets->host, zmq.strerror(problem),
                problem == EADDRINUSE ? "; a DAQ's own control may be running on this node" : "");
}

void zeromq_close(struct zeromq *sockets)
{
    close_sockets(sockets);
    while (sockets->context && zmq.ctx_term(sockets->context) && errno == EINTR)
        continue;
    sockets->context = NULL;
}

enum status zeromq_publish(struct zeromq *sockets, const char *topic, const char *text, struct error *error)
{
    if (zmq.send(sockets->publisher, topic, strlen(topic), ZMQ_SNDMORE) < 0 ||
        zmq.send(sockets->publisher, text, strlen(text), 0) < 0)
        return FAIL(error, STATUS_HOST, "run control cannot send: %s", zmq.strerror(errno));
    return STATUS_OK;
}

bool zeromq_pull(struct zeromq *sockets, char *text, size_t size)
{
    int length = zmq.recv(sockets->puller, text, size - 1, 0);
    if (length >= 0)
        text[min_u64((size_t)length, size - 1)] = '\0';
    return length >= 0;
}

/* A subscription arrives as the byte 1 and its topic. */
size_t zeromq_new_subscribers(struct zeromq *sockets, const char *topic)
{
    char text[64];
    size_t count = 0;
    for (int length; (length = zmq.recv(sockets->publisher, text, sizeof text, ZMQ_DONTWAIT)) >= 0;)
        count +=
            (size_t)length == 1 + strlen(topic) && text[0] == 1 && !memcmp(text + 1, topic, strlen(topic));
    return count;
}
