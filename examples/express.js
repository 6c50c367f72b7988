import express from 'express'
import { createLifecycle, httpServer } from 'lameduck'

const life = createLifecycle()

const app = express()
app.get('/', (_request, response) => {
  setTimeout(() => response.send('hello\n'), 50)
})

life.add(httpServer(app.listen(process.env.PORT ?? 3000)))
await life.start()
