import { createServer } from 'node:http'
import express from 'express'
import { addIfAsked, HOST, order, PORT, ROUTE } from './shared.js'

const app = express().get(ROUTE, (request, response) => response.json(order(request.params.id)))

const server = createServer(app)
await addIfAsked(server)
server.listen(PORT, HOST)
