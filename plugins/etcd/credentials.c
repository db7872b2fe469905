#include "credentials.h"
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CAUSE_MAX 400

static int cannot_read(const char *option, const char *path, int status, const char *why, char *cause,
                       size_t size)
{
    snprintf(cause, size, "cannot read %s=%.300s: %s", option, path, why ? why : strerror(-status));
    return status;
}

/* Returns a descriptor. A pipe is refused, since it could block, and can be read only once. */
static int open_file(const char *option, const char *path, char *cause, size_t size)
{
    struct stat about;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return cannot_read(option, path, -errno, NULL, cause, size);
    if (fstat(fd, &about) == 0 && S_ISREG(about.st_mode))
        return fd;
    close(fd);
    return cannot_read(option, path, -EINVAL, "it is not a regular file", cause, size);
}

static int read_password(const char *path, char password[CREDENTIAL_MAX], char *cause, size_t size)
{
    int fd = open_file("password-file", path, cause, size);
    if (fd < 0)
        return fd;
    ssize_t length = read(fd, password, CREDENTIAL_MAX);
    int status = length < 0 ? -errno : 0;
    close(fd);
    if (length < 0)
        return cannot_read("password-file", path, status, NULL, cause, size);
    if (length == CREDENTIAL_MAX)
        return cannot_read("password-file", path, -EINVAL, "it is too long to be a password", cause, size);
    while (length && (password[length - 1] == '\n' || password[length - 1] == '\r'))
        length--;
    password[length] = '\0';
    return length ? 0 : cannot_read("password-file", path, -EINVAL, "it is empty", cause, size);
}

int credentials_request(const struct etcd_url *url, char **body, char *cause, size_t size)
{
    char password[CREDENTIAL_MAX];
    *body = NULL;
    memcpy(password, url->password, sizeof password);
    int status = *url->password_file ? read_password(url->password_file, password, cause, size) : 0;
    if (!status) {
        json_error_t error;
        json_t *request = json_pack_ex(&error, 0, "{ssss}", "name", url->user, "password", password);
        if (request) {
            *body = json_dumps(request, JSON_COMPACT);
        } else if (json_error_code(&error) == json_error_invalid_utf8) {
            snprintf(cause, size, "the user or the password is not UTF-8");
            status = -EINVAL;
        }
        json_decref(request);
    }
    explicit_bzero(password, sizeof password);
    return status;
}

int credentials_check(const struct module_services *services, const struct etcd_url *url)
{
    const char *const files[][2] = {{"cacert", url->cacert}, {"cert", url->cert}, {"key", url->key}};
    char cause[CAUSE_MAX], *body = NULL;
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        if (!*files[i][1])
            continue;
        int fd = open_file(files[i][0], files[i][1], cause, sizeof cause);
        if (fd < 0)
            return services->fail(fd, "XFER_DIRECTORY: %s", cause);
        close(fd);
    }
    int status = *url->user ? credentials_request(url, &body, cause, sizeof cause) : 0;
    free(body);
    return status ? services->fail(status, "XFER_DIRECTORY: %s", cause) : 0;
}
