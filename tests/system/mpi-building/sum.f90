program main
  use mpi
  implicit none
  integer :: rank, ranks, node, neighbours, total, e
  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
  call MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, node, e)
  call MPI_Comm_size(node, neighbours, e)
  call MPI_Allreduce(rank, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
  if (rank == 0) print '(2(i0, a), i0)', ranks, ' ranks, ', neighbours, ' on this node, sum ', total
  call MPI_Finalize(e)
end program
