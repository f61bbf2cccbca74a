! The chains of chain.c, without its signal or its thread. `middle` has an automatic array of the size that is asked for.
module grid
  implicit none
  real, volatile :: sink = 0
contains
  subroutine leaf(steps)
    integer, intent(in) :: steps
    integer :: step
    do step = 1, steps
      sink = sink * 0.5 + 1
    end do
  end subroutine leaf

  subroutine middle(cells)
    integer, intent(in) :: cells
    real, volatile :: row(cells)
    row(1) = sink
    call leaf(20000)
    sink = row(1)
  end subroutine middle

  subroutine outer(cells, seconds)
    integer, intent(in) :: cells
    real, intent(in) :: seconds
    real, volatile :: row(cells)
    real :: used
    used = 0
    do while (used < seconds)
      row(cells) = used
      call middle(cells)
      call leaf(20000)
      call cpu_time(used)
    end do
  end subroutine outer
end module grid

program chain
  use grid, only: outer
  implicit none
  if (command_argument_count() == 0) then
    call outer(16, 0.25)
  else
    call outer(512 * 1024, 2.0)
  end if
end program chain
