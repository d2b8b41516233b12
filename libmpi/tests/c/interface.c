/* Calls that need no running library, and the default error handler. An argument names a call
 * that is to be refused. */
#include "check.h"
#include <dlfcn.h>

static void an_info_keeps_its_keys_in_order(void) {
    MPI_Info info, copy;
    char text[MPI_MAX_INFO_KEY + 1] = "untouched";
    int length = 0, found;
    MPI_Info_create(&info);
    MPI_Info_set(info, "b", "first"), MPI_Info_set(info, "a", "second");
    MPI_Info_set(info, "b", "third");
    MPI_Info_dup(info, &copy);
    MPI_Info_free(&info);
    MPI_Info_get_nthkey(copy, 0, text);
    CHECK(info == MPI_INFO_NULL && !strcmp(text, "b"));
    MPI_Info_get_string(copy, "a", &length, text, &found);
    CHECK(found && length == 7 && !strcmp(text, "b"));
    length = 4;
    MPI_Info_get_string(copy, "b", &length, text, &found);
    CHECK(found && length == 6 && !strcmp(text, "thi"));
    MPI_Info_get_string(copy, "c", &length, text, &found);
    CHECK(!found && length == 6);
    MPI_Info_free(&copy);
    MPI_Info_create_env(0, NULL, &info);
    MPI_Info_get_valuelen(info, "command", &length, &found);
    CHECK(found && length > 0);
    MPI_Info_free(&info);
    MPI_Abi_get_info(&info);
    MPI_Info_get(info, "mpi_aint_size", MPI_MAX_INFO_KEY, text, &found);
    CHECK(found && atoi(text) == sizeof(MPI_Aint));
    MPI_Info_free(&info);
}

static void the_tool_interface_is_empty(void) {
    int count = -1, provided;
    MPI_T_pvar_session session;
    EQUAL(MPI_T_cvar_get_num(&count), MPI_T_ERR_NOT_INITIALIZED);
    MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided);
    EQUAL(provided, MPI_THREAD_MULTIPLE);
    CHECK(!MPI_T_pvar_get_num(&count) && count == 0);
    EQUAL(MPI_T_cvar_get_index("any", &count), MPI_T_ERR_INVALID_NAME);
    EQUAL(MPI_T_category_get_num_events(0, &count), MPI_T_ERR_INVALID_INDEX);
    MPI_T_pvar_session_create(&session);
    EQUAL(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES), MPI_SUCCESS);
    EQUAL(MPI_T_pvar_start(session, MPI_T_PVAR_HANDLE_NULL), MPI_T_ERR_INVALID_HANDLE);
    CHECK(!MPI_T_pvar_session_free(&session) && session == MPI_T_PVAR_SESSION_NULL);
    EQUAL(MPI_T_finalize(), MPI_SUCCESS);
    EQUAL(MPI_T_finalize(), MPI_T_ERR_NOT_INITIALIZED);
}

static void a_status_and_a_handle_come_back_from_fortran(void) {
    MPI_Status status, back;
    MPI_Fint integers[MPI_F_STATUS_SIZE];
    int data[3] = {0};
    MPI_Sendrecv_replace(data, 3, MPI_INT, 0, 7, 0, 7, WORLD, &status);
    MPI_Status_c2f(&status, integers);
    CHECK(integers[MPI_F_SOURCE] == 0 && integers[MPI_F_TAG] == 7);
    MPI_Status_f2c(integers, &back);
    EQUAL(count_of(&back, MPI_INT), 3);
    EQUAL(MPI_Comm_f2c(MPI_Comm_c2f(WORLD)), WORLD);
    EQUAL(MPI_Request_f2c(MPI_Request_c2f(MPI_REQUEST_NULL)), MPI_REQUEST_NULL);
    CHECK(MPI_File_f2c(MPI_File_c2f(MPI_FILE_NULL)) == MPI_FILE_NULL);
}

static void added_errors_are_removed_from_the_string_up(void) {
    int class, code, other;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "ours");
    FAILS(MPI_Remove_error_code(code), MPI_ERR_ARG);
    EQUAL(MPI_Remove_error_string(code), MPI_SUCCESS);
    FAILS(MPI_Remove_error_class(class), MPI_ERR_ARG);
    EQUAL(MPI_Remove_error_code(code), MPI_SUCCESS);
    EQUAL(MPI_Remove_error_class(class), MPI_SUCCESS);
    FAILS(MPI_Error_class(code, &other), MPI_ERR_ARG);
    FAILS(MPI_Remove_error_class(MPI_ERR_TAG), MPI_ERR_ARG);
}

static void fortrans_widest_types_have_their_operations(void) {
    uint64_t ones[2] = {-1, -1}, sum[2] = {-1, -1}, none[2] = {0, 0};
    MPI_Reduce_local(ones, sum, 1, MPI_INTEGER16, MPI_PROD);
    EQUAL(sum[0] + sum[1], 1);
    MPI_Reduce_local(none, sum, 1, MPI_LOGICAL16, MPI_LAND);
    EQUAL(sum[0] | sum[1], 0);
}

static MPI_Comm blamed;
static int file_code;
static void hear(MPI_Comm *comm, int *code, ...) { blamed = *comm, *code = MPI_ERR_OTHER; }
static void hear_file(MPI_File *file, int *code, ...) { file_code = *file ? -1 : *code; }

static void an_error_of_no_object_goes_to_self_or_else_the_world(void) {
    MPI_Errhandler handler, of_files;
    int size;
    MPI_Comm_create_errhandler(hear, &handler);
    MPI_Errhandler_set(WORLD, handler);
    EQUAL(MPI_Type_size(MPI_DATATYPE_NULL, &size), MPI_ERR_OTHER);
    EQUAL(blamed, WORLD);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Type_size(MPI_DATATYPE_NULL, &size);
    EQUAL(blamed, MPI_COMM_SELF);

    MPI_File_get_errhandler(MPI_FILE_NULL, &of_files);
    EQUAL(of_files, MPI_ERRORS_RETURN);
    FAILS(MPI_File_set_errhandler(MPI_FILE_NULL, handler), MPI_ERR_ERRHANDLER);
    MPI_File_create_errhandler(hear_file, &of_files);
    MPI_File_set_errhandler(MPI_FILE_NULL, of_files);
    MPI_File_call_errhandler(MPI_FILE_NULL, MPI_ERR_IO);
    EQUAL(file_code, MPI_ERR_IO);
}

int main(int argc, char **argv) {
    an_info_keeps_its_keys_in_order();
    the_tool_interface_is_empty();
    start(MPI_THREAD_SINGLE);
    if (argc > 1) return ((int (*)(void))dlsym(dlopen(NULL, RTLD_NOW), argv[1]))();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    RUN(a_status_and_a_handle_come_back_from_fortran);
    RUN(added_errors_are_removed_from_the_string_up);
    RUN(fortrans_widest_types_have_their_operations);
    RUN(an_error_of_no_object_goes_to_self_or_else_the_world);
    MPI_Finalize();
    an_info_keeps_its_keys_in_order();
}
