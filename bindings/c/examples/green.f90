! Green's functions for a batch of configurations, from Fortran's own arrays through iso_c_binding.
program green_functions
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  implicit none

  interface
    integer(c_int) function laplan_plan_load(path, plan) bind(c)
      import
      character(kind=c_char), intent(in) :: path(*)
      type(c_ptr), intent(out) :: plan
    end function
    integer(c_int) function laplan_plan_set_size(plan, name, length) bind(c)
      import
      type(c_ptr), value :: plan
      character(kind=c_char), intent(in) :: name(*)
      integer(c_size_t), value :: length
    end function
    integer(c_int) function laplan_prepare(plan, backend, gpu, run) bind(c)
      import
      type(c_ptr), value :: plan
      character(kind=c_char), intent(in) :: backend(*)
      integer(c_size_t), value :: gpu
      type(c_ptr), intent(out) :: run
    end function
    integer(c_int) function laplan_write(run, name, elements, bytes) bind(c)
      import
      type(c_ptr), value :: run
      character(kind=c_char), intent(in) :: name(*)
      type(*), intent(in) :: elements(*)
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function laplan_replay(run, entry_name) bind(c)
      import
      type(c_ptr), value :: run
      character(kind=c_char), intent(in) :: entry_name(*)
    end function
    integer(c_int) function laplan_read(run, name, elements, bytes) bind(c)
      import
      type(c_ptr), value :: run
      character(kind=c_char), intent(in) :: name(*)
      type(*) :: elements(*)
      integer(c_size_t), value :: bytes
    end function
    subroutine laplan_plan_free(plan) bind(c)
      import
      type(c_ptr), value :: plan
    end subroutine
    subroutine laplan_run_free(run) bind(c)
      import
      type(c_ptr), value :: run
    end subroutine
    type(c_ptr) function laplan_message() bind(c)
      import
    end function
    integer(c_size_t) function strlen(string) bind(c)
      import
      type(c_ptr), value :: string
    end function
  end interface

  integer(c_size_t), parameter :: n = 12, configurations = 40
  real(c_double) :: b(n, n, configurations), green(n, n, configurations), residual(n, n)
  type(c_ptr) :: plan, run
  character(4096) :: path
  integer(c_size_t) :: sweep, k, i

  call get_command_argument(1, path)
  call check(laplan_plan_load(trim(path) // c_null_char, plan))
  call check(laplan_plan_set_size(plan, "n" // c_null_char, n))
  call check(laplan_plan_set_size(plan, "configurations" // c_null_char, configurations))
  call check(laplan_prepare(plan, "auto" // c_null_char, 0_c_size_t, run))
  call laplan_plan_free(plan)

  call random_init(repeatable=.true., image_distinct=.false.)
  do sweep = 1, 3
    call random_number(b)
    b = (b - 0.5_c_double) / n
    call check(laplan_write(run, "b" // c_null_char, b, c_sizeof(b)))
    call check(laplan_replay(run, "main" // c_null_char))
    call check(laplan_read(run, "green" // c_null_char, green, c_sizeof(green)))

    do k = 1, configurations
      residual = green(:, :, k) + matmul(b(:, :, k), green(:, :, k))
      do i = 1, n
        residual(i, i) = residual(i, i) - 1
      end do
      if (.not. all(abs(residual) < 1e-14_c_double)) error stop "wrong answer"
    end do
  end do
  call laplan_run_free(run)
  print "(a, i0, a)", "found ", configurations, " Green's functions, three times"

contains

  subroutine check(status)
    integer(c_int), intent(in) :: status
    character(kind=c_char), pointer :: message(:)
    if (status == 0) return
    call c_f_pointer(laplan_message(), message, [strlen(laplan_message())])
    write (error_unit, "(*(a))") message
    error stop 1
  end subroutine

end program
