/* Docker's /dev/shm is small, and overfilling a tmpfs ends in SIGBUS. */
#include "namespaces.h"
#include "usage.h"
#include "work.h"
#include <sys/mount.h>

static void work_with_one_mebibyte(struct process *parent)
{
    (void)parent;
    enter_namespaces(0);
    assert_return_code(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=1m"), errno);
    struct duo duo = duo_open((struct setup){.allocated = true});
    work_all(&duo.end);
    errand_run(&duo.other, errand_work_all, 0);
    child_kill(duo.other.process);
    assert_int_equal(count_entries("/dev/shm"), 0);
    end_close(&duo.end);
}

TEST(does_not_matter_and_a_kill_leaves_no_file_there)
{
    require_namespaces(0);
    child_finish(child_start(work_with_one_mebibyte));
}
