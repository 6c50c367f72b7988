import { setTimeout as sleep } from 'node:timers/promises'
import Koa from 'koa'
import { createLifecycle, httpServer } from 'lameduck'
import { endAbandoned } from 'lameduck/koa'

const life = createLifecycle()

const app = new Koa()
app.use(endAbandoned())
app.use(async (context) => {
  context.body = await sleep(50, 'hello\n')
})

life.add(httpServer(app.listen(process.env.PORT ?? 3000)))
await life.start()
