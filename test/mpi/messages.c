/* Point-to-point messages. Each rank sends to the next. */
#include "suite.h"
#include <stdlib.h>

/* One goes whole, and the other waits for its receive. */
static const int short_and_long[] = {24, 300 * KIB};

static MPI_Request start_send(const void *data, int length, int tag)
{
    MPI_Request request;
    MPI_Isend(data, length, MPI_BYTE, next, tag, WORLD, &request);
    tally.sent += length;
    return request;
}

static void finish(MPI_Request request)
{
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static bool describes(const MPI_Status *status, int source, int tag, int length)
{
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    return status->MPI_SOURCE == source && status->MPI_TAG == tag && count == length;
}

static void pass_on(int length, bool receive_first)
{
    unsigned char *sent = patterned(length, rank), *room = blank(length);
    MPI_Request receive, send = receive_first ? MPI_REQUEST_NULL : start_send(sent, length, 1);
    MPI_Status status;
    if (!receive_first)
        MPI_Probe(previous, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(room, length + 1, MPI_BYTE, previous, 1, WORLD, &receive);
    if (receive_first) {
        MPI_Barrier(WORLD);
        send = start_send(sent, length, 1);
    }
    MPI_Wait(&receive, &status);
    finish(send);
    CHECK(describes(&status, previous, 1, length));
    CHECK(has_pattern(room, length, previous) && room[length] == BLANK);
    free(sent);
    free(room);
}

static void every_size_arrives_expected_or_not(void)
{
    for (int length = 1; length <= 4 * MIB; length *= 4) {
        pass_on(length - 1, true);
        pass_on(length - 1, false);
        pass_on(length, true);
        pass_on(length + 1, false);
    }
}

static void a_rank_reaches_itself(int length)
{
    unsigned char *sent = patterned(length, 2), *room = blank(length);
    MPI_Sendrecv(sent, length, MPI_BYTE, rank, 2, room, length, MPI_BYTE, rank, 2, WORLD, MPI_STATUS_IGNORE);
    CHECK(has_pattern(room, length, 2));
    free(sent);
    free(room);
}

/* More than the receiver holds for a sender, short and long ones mixed. */
static void a_flood_keeps_its_order(void)
{
    enum { COUNT = 3000, LONG = 70 * KIB };
    unsigned char *sent = patterned(LONG, rank), *room = blank(LONG);
    static MPI_Request sends[COUNT];
    for (int i = 0; i < COUNT; i++)
        sends[i] = start_send(sent, i % 100 ? i : LONG, i);
    MPI_Barrier(WORLD);
    for (int i = 0; i < COUNT; i++) {
        MPI_Status status;
        int length = i % 100 ? i : LONG;
        MPI_Recv(room, LONG, MPI_BYTE, previous, MPI_ANY_TAG, WORLD, &status);
        CHECK(describes(&status, previous, i, length) && has_pattern(room, length, previous));
    }
    for (int i = 0; i < COUNT; i++)
        finish(sends[i]);
    free(sent);
    free(room);
}

static void any_source_hears_everyone_once(void)
{
    int value = 100 + rank;
    if (rank != 0) {
        MPI_Send(&value, 1, MPI_INT, 0, rank, WORLD);
        return;
    }
    unsigned char *heard = blank(ranks);
    for (int i = 1; i < ranks; i++) {
        MPI_Status status;
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(value > 100 && value < 100 + ranks && heard[value - 100] == BLANK);
        CHECK(describes(&status, value - 100, value - 100, sizeof value));
        heard[value - 100] = 1;
    }
    free(heard);
}

static void tags_and_communicators_keep_messages_apart(void)
{
    MPI_Comm other;
    MPI_Request sends[3];
    int sent[] = {10, 11, 12}, value;
    MPI_Comm_dup(WORLD, &other);
    MPI_Isend(&sent[0], 1, MPI_INT, next, 1, WORLD, &sends[0]);
    MPI_Isend(&sent[1], 1, MPI_INT, next, 2, WORLD, &sends[1]);
    MPI_Isend(&sent[2], 1, MPI_INT, next, 1, other, &sends[2]);
    for (int i = 2; i >= 0; i--) {
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, i == 1 ? 2 : 1, i == 2 ? other : WORLD,
                 MPI_STATUS_IGNORE);
        CHECK(value == sent[i]);
    }
    for (int i = 0; i < 3; i++)
        finish(sends[i]);
    MPI_Comm_free(&other);
}

static void a_matched_probe_reserves_its_message(int length)
{
    unsigned char *first = patterned(length, 1), *second = patterned(length, 2), *room = blank(length);
    MPI_Request sends[] = {start_send(first, length, 7), start_send(second, length - 1, 7)};
    MPI_Message message;
    MPI_Status status;
    int found;
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    CHECK(describes(&status, previous, 7, length));
    MPI_Iprobe(MPI_ANY_SOURCE, 8, WORLD, &found, &status);
    CHECK(!found);
    MPI_Mprobe(MPI_ANY_SOURCE, 7, WORLD, &message, &status);
    CHECK(describes(&status, previous, 7, length));
    MPI_Recv(room, length, MPI_BYTE, previous, 7, WORLD, &status);
    CHECK(describes(&status, previous, 7, length - 1) && has_pattern(room, length - 1, 2));
    MPI_Mrecv(room, length, MPI_BYTE, &message, &status);
    CHECK(describes(&status, previous, 7, length) && has_pattern(room, length, 1));
    finish(sends[0]);
    finish(sends[1]);
    free(first);
    free(second);
    free(room);
}

static void a_synchronous_send_waits_for_its_receive(int length)
{
    unsigned char *sent = patterned(length, rank), *room = blank(length);
    MPI_Request send;
    int ended;
    MPI_Issend(sent, length, MPI_BYTE, next, 3, WORLD, &send);
    MPI_Probe(previous, 3, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Test(&send, &ended, MPI_STATUS_IGNORE);
    CHECK(!ended);
    MPI_Barrier(WORLD);
    MPI_Recv(room, length, MPI_BYTE, previous, 3, WORLD, MPI_STATUS_IGNORE);
    CHECK(has_pattern(room, length, previous));
    finish(send);
    free(sent);
    free(room);
}

static void a_cancelled_receive_takes_no_message(void)
{
    MPI_Request receive;
    MPI_Status status;
    int untouched = -1, value, cancelled;
    MPI_Irecv(&untouched, 1, MPI_INT, previous, 4, WORLD, &receive);
    MPI_Cancel(&receive);
    MPI_Wait(&receive, &status);
    MPI_Test_cancelled(&status, &cancelled);
    MPI_Barrier(WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, next, 4, &value, 1, MPI_INT, previous, 4, WORLD, MPI_STATUS_IGNORE);
    CHECK(cancelled && untouched == -1 && value == previous);
}

static void a_message_that_is_too_long_is_truncated(int length)
{
    unsigned char *sent = patterned(length, rank), *room = blank(length / 2);
    MPI_Request send;
    int class;
    MPI_Isend(sent, length, MPI_BYTE, next, 5, WORLD, &send);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Recv(room, length / 2, MPI_BYTE, previous, 5, WORLD, MPI_STATUS_IGNORE), &class);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    CHECK(class == MPI_ERR_TRUNCATE && room[length / 2] == BLANK);
    finish(send);
    free(sent);
    free(room);
}

static void a_strided_type_keeps_its_gaps(void)
{
    enum { COUNT = 20000 };
    static int sent[COUNT][2], room[COUNT][2];
    MPI_Datatype column;
    MPI_Type_vector(COUNT, 1, 2, MPI_INT, &column);
    MPI_Type_commit(&column);
    for (int i = 0; i < COUNT; i++)
        sent[i][0] = sent[i][1] = rank + i;
    MPI_Sendrecv(sent, 1, column, next, 6, room, 1, column, previous, 6, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT; i++)
        CHECK(room[i][0] == previous + i && room[i][1] == 0);
    MPI_Type_free(&column);
}

/* The barriers keep a test's messages from the wildcards of the one before. */
void test_messages(void)
{
    static void (*const plain[])(void) = {any_source_hears_everyone_once,
                                          every_size_arrives_expected_or_not,
                                          a_flood_keeps_its_order,
                                          tags_and_communicators_keep_messages_apart,
                                          a_cancelled_receive_takes_no_message,
                                          a_strided_type_keeps_its_gaps};
    static void (*const sized[])(int) = {a_rank_reaches_itself, a_matched_probe_reserves_its_message,
                                         a_synchronous_send_waits_for_its_receive};
    for (size_t i = 0; i < COUNT_OF(plain); i++) {
        plain[i]();
        MPI_Barrier(WORLD);
    }
    for (size_t i = 0; i < COUNT_OF(sized); i++) {
        for (size_t size = 0; size < COUNT_OF(short_and_long); size++) {
            sized[i](short_and_long[size]);
            MPI_Barrier(WORLD);
        }
    }
}

void test_truncation(void)
{
    for (size_t size = 0; size < COUNT_OF(short_and_long); size++)
        a_message_that_is_too_long_is_truncated(short_and_long[size]);
}

/* From the last rank to the first, which are on different hosts if there are two. */
void test_huge_message(void)
{
    const int length = 256 * MIB;
    if (rank == ranks - 1) {
        unsigned char *sent = patterned(length, 9);
        finish(start_send(sent, length, 9));
        free(sent);
    } else if (rank == 0) {
        unsigned char *room = blank(length);
        MPI_Status status;
        MPI_Recv(room, length + 1, MPI_BYTE, previous, 9, WORLD, &status);
        CHECK(describes(&status, previous, 9, length));
        CHECK(has_pattern(room, length, 9) && room[length] == BLANK);
        free(room);
    }
}
