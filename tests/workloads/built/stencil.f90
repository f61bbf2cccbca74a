! `stencil SKEW SERIAL 0 SECONDS`: as stencil.c, with a loop that is shared out.
module grid
  use omp_lib, only: omp_get_wtime, omp_get_thread_num
  implicit none
  double precision :: work(0:15) = 0
contains
  double precision function relax(units)
    double precision, intent(in) :: units
    double precision :: start
    integer, volatile :: sink
    integer :: step
    start = omp_get_wtime()
    relax = 0
    do while (relax < units * 1d-5)
      do step = 1, 3000
        sink = step
      end do
      relax = omp_get_wtime() - start
    end do
  end function relax

  subroutine sweep(skew)
    double precision, intent(in) :: skew
    integer :: column
    !$omp parallel do num_threads(2) schedule(static)
    do column = 0, 1
      work(8 * omp_get_thread_num()) = work(8 * omp_get_thread_num()) + relax(50 + column * skew / 2)
    end do
  end subroutine sweep

  subroutine diagnose(serial)
    double precision, intent(in) :: serial
    work(1) = work(1) + relax(serial)
  end subroutine diagnose
end module grid

program stencil
  use grid, only: sweep, diagnose, work
  use omp_lib, only: omp_get_wtime
  implicit none
  double precision :: numbers(4), start, before, parallel, wall
  character(len=20) :: text
  integer :: i
  do i = 1, 4
    call get_command_argument(i, text)
    read (text, *) numbers(i)
  end do
  parallel = 0
  start = omp_get_wtime()
  do while (omp_get_wtime() < start + numbers(4))
    before = omp_get_wtime()
    call sweep(numbers(1))
    parallel = parallel + omp_get_wtime() - before
    call diagnose(numbers(2))
  end do
  wall = omp_get_wtime() - start
  print '(a, i0)', 'line=', 25, 'wall=', nint(1d9 * wall, 8), 'serial=', nint(1d9 * (wall - parallel), 8), 'locks=', 0, &
    'imbalance=', nint(1d9 * (2 * parallel - work(0) - work(8)), 8)
end program stencil
