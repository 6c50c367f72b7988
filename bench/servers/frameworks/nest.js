import 'reflect-metadata'
import { Controller, Get, Module, Param } from '@nestjs/common'
import { NestFactory } from '@nestjs/core'
import { addIfAsked, HOST, order, PORT, ROUTE } from './shared.js'

class Orders {
  find(id) {
    return order(id)
  }
}
class App {}

// Plain JavaScript has no decorator syntax.
Param('id')(Orders.prototype, 'find', 0)
Get(ROUTE)(Orders.prototype, 'find', Object.getOwnPropertyDescriptor(Orders.prototype, 'find'))
Controller()(Orders)
Module({ controllers: [Orders] })(App)

const app = await NestFactory.create(App, { logger: ['error'] })
await addIfAsked(app.getHttpServer(), async () => (await import('lameduck/nest')).nestApp(app))
await app.listen(PORT, HOST)
