/* The queue from the control side to the data side. */
#include "control/session.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

struct news *news_new(void)
{
    return calloc(1, sizeof(struct news));
}

void news_free(struct news *news)
{
    free(news);
}

void news_post(struct control *control, struct news *news, enum news_type type, int status)
{
    news->type = type;
    news->status = status;
    if (status)
        snprintf(news->text, sizeof news->text, "%s", xfer_error());
    list_append(&control->news, &news->node);
    atomic_store(control->config.has_news, true);
    eventfd_write(control->config.wake_fd, 1);
}

void news_drop(struct control *control, const struct session *session)
{
    LIST_EACH (news, &control->news, struct news, node) {
        if (news->session == session) {
            list_remove(&news->node);
            news_free(news);
        }
    }
}

struct news *control_take_news(struct control *control)
{
    reactor_lock(&control->reactor);
    struct news *news = list_empty(&control->news) ? NULL : LIST_POP(&control->news, struct news, node);
    if (news && (news->type == NEWS_CONNECTED || news->type == NEWS_RELINKED))
        session_state_of(news->session)->plans_taken++;
    if (list_empty(&control->news))
        atomic_store(control->config.has_news, false);
    reactor_unlock(&control->reactor);
    return news;
}
