/* Telling the user why something failed. */
#include "job.h"
#include "provider.h"
#include <stdio.h>
#include <unistd.h>

#define PRINTED_MAX 10
#define LINE_MAX_LENGTH 1024

/* A peer's death fails each of its operations with the same words. */
static void print_once(const char *line)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static char last[LINE_MAX_LENGTH];
    static int printed;
    char host[256] = "";
    pthread_mutex_lock(&mutex);
    if (printed < PRINTED_MAX && strcmp(line, last) != 0) {
        printed++;
        snprintf(last, sizeof last, "%s", line);
        gethostname(host, sizeof host - 1);
        fprintf(stderr, "[%s:%d] xfer: %s\n", host, (int)getpid(), line);
    }
    pthread_mutex_unlock(&mutex);
}

/* MPI ends the job with no more than MPI_ERR_INTERN, so under MPI the cause is printed. Other programs decide
 * for themselves what is fatal, and have fi_cq_strerror. Truncation is MPI's to report, and a full queue
 * passes. */
int report_cause(int status, const char *action, const char *cause)
{
    char line[LINE_MAX_LENGTH];
    snprintf(line, sizeof line, "cannot %s: %s%s", action, cause,
             status == -EMFILE ? "; each peer takes about three file descriptors: raise ulimit -Hn" : "");
    FI_WARN(&provider, FI_LOG_DOMAIN, "%s\n", line);
    if (status != -EAGAIN && status != -EMSGSIZE && mpi_is_loaded())
        print_once(line);
    return status;
}

int report(int status, const char *action)
{
    return report_cause(status, action, xfer_error());
}

int report_errno(int error, const char *action)
{
    return report_cause(-error, action, fi_strerror(error));
}

const char *give_text(const char *sentence, char *text, size_t length)
{
    if (!text || !length)
        return sentence;
    snprintf(text, length, "%s", sentence);
    return text;
}
