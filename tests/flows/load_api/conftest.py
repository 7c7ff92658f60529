from tests.support import services

server, crm_sandbox = services.server, services.crm_sandbox
