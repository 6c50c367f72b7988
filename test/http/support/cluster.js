// A primary that does nothing for its workers, as PM2's does not.
import cluster from 'node:cluster'
import { createServer } from 'node:http'
import { createLifecycle, httpServer } from 'lameduck'

if (cluster.isPrimary) {
  cluster.on('exit', ({ process: { pid } }, code) => console.log(`worker ${pid} exited ${code}`))
  for (let workers = 0; workers < 2; workers++) cluster.fork()
} else {
  const life = createLifecycle({ gracePeriod: '20s', drainDelay: 100 })
  life.on('report', ({ phases }) => console.log(`worker ${process.pid} drained ${phases.drain}`))
  const server = createServer((_, response) => response.end(String(process.pid)))
  life.add(httpServer(server))
  await life.start()
  server.listen(0, '127.0.0.1', () =>
    console.log(`listening ${cluster.worker.id} ${process.pid} ${server.address().port}`),
  )
}
